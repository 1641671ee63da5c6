"""This package fits the layers that are solved from statistics, such as `pca` and `sfa`."""
