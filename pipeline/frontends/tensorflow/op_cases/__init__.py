"""The graph of an op case."""
