"""The database and content-addressed artifacts."""
