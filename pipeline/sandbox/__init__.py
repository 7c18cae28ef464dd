"""Long-lived child processes with deadlines, memory caps and crash capture."""
