"""One package for each format of source. Nothing outside them reads a graph."""
