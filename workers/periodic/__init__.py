"""Schedules, reviews and digests."""
