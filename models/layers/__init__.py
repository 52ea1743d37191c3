"""One file for each graph layer, whose `forward(h, block)` turns source rows into target rows, and the
layers that read a history."""
