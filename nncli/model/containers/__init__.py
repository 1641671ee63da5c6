"""This package defines the nodes that hold others: blocks, loops, switches, clones, inverses."""
