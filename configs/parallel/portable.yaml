# The same weights, bit for bit, from 1 to 8 workers or ranks on one kind of machine.
engine: fused
parallel: {shards: 8, threads: 1}
