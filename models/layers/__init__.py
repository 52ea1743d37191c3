"""One file for each layer: `forward(h, block)` turns source rows into target rows."""
