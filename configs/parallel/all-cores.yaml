# A one-thread worker on every core, however small the model.
parallel: {backend: processes, threads: 1}
