"""The builder, which walks a recipe's nodes and implements `Scope`."""
