"""The submit forms: what was typed, the run that it asks for, and the command that would do the same."""
