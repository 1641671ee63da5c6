"""This package implements `nncli init`: it drafts a recipe for a table, or copies an example."""
