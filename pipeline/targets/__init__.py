"""One module per runtime, each with a convert half and an execute half."""
