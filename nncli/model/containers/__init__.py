"""These nodes hold other nodes: blocks, loops, switches, clones and inverses."""
