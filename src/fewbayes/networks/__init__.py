"""Built-in networks, and users' own modules run for many tasks at once."""
