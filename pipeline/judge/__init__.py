"""Error budget, metrics and verdict, in NumPy alone."""
