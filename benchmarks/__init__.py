"""A package, so that it wins over the `benchmarks` that some wheels of pyarrow install."""
