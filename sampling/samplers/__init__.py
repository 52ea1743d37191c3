"""One file for each way to choose a node's neighbours."""
