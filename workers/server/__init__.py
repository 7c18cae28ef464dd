"""The lab behind the web server, and how it stands."""
