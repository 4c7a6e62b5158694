"""Which additions the data call for: a cheap screen, and then the Laplace evidence."""
