"""Batches, leases and the workers that take them."""
