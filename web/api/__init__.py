"""The JSON API, one module a topic. frame.py says how to add a route."""
