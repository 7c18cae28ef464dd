"""Targets that are reached through a command line, here or on a board."""
