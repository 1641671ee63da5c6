"""This package has the rewrites that run on a graph before it is lowered."""
