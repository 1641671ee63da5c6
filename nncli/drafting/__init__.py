"""First recipes: one drafted for a table, or a copy of a shipped one."""
