"""From a recipe's nodes to a graph and a table of tensors."""
