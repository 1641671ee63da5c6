# For `mpiexec` or `srun`, with a rank for each core. Each takes one shard of the batch.
parallel: {backend: mpi, threads: 1}
