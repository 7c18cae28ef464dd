"""Seeded input data and tensor files."""
