"""Batches, leases and the coordinator."""
