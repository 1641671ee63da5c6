"""The command line. It is the only place that prints."""
