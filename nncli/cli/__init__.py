"""This package is the command line, and is the only one that prints.

Each `*_command` module declares arguments, calls `nncli.api`, and shows the result. It imports the
API and the progress display late, so that `--help` is quick.
"""
