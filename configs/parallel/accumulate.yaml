# A batch in 4 pieces, one after another, so that a step needs a quarter of the memory.
parallel: {backend: none, shards: 4}
