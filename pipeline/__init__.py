"""Verification itself. Nothing here knows of Celery or Flask."""
