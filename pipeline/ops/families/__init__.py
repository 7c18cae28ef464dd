"""The catalogue's ops, as data: one module for each family."""
