"""The readers of each model format, and the graph edits that they share. Nothing here runs a model's ops."""
