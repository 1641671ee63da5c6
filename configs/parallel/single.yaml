# One process on one core: for many runs side by side.
parallel: {backend: none, threads: 1}
