"""This package has the nodes that hold other nodes: blocks, loops, switches, clones and inverses."""
