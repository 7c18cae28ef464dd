"""Choosing the values that a graph is fed, for any front end."""
