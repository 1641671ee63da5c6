"""This package puts rows in time order, and cuts them into windows."""
