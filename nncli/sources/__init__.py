"""This package reads files, and a caller's data, into typed columns."""
