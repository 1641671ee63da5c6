"""The node types that hold other nodes: blocks, loops, switches, clones and inverses."""
