"""The graph, walks, neighbourhoods and training pairs."""
