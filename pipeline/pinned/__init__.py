"""Environments that hold one version of a runtime."""
