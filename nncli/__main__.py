"""This module runs the command line for `python -m nncli`."""

from nncli.cli.main import main

main()
