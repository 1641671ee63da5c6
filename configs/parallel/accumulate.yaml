# A batch in 4 pieces, one after another, so that a step needs a quarter of the memory.
# A `batch_norm` that trains needs all 4 at once, and then this saves nothing.
parallel: {backend: none, shards: 4}
