"""The command line, which is the only package that prints.

Each `*_command` module declares arguments, calls `nncli.api`, and shows the result. It imports both
late, so that `--help` is quick. The other modules format results and errors.
"""
