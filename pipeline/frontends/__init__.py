"""One package for each format of source, behind the interface of `base`. Nothing outside them reads a graph."""
