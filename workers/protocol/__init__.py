"""What a worker and a lab say to each other."""
