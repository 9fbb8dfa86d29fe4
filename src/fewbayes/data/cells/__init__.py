"""A table's cells, and how each column is parsed, once, as words, numbers or dates."""
