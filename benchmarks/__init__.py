"""This folder is a package, so that it hides the `benchmarks` that some pyarrow wheels install."""
