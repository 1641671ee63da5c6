"""Recipe text to validated options: positions, includes, overrides, `$` and expressions."""
