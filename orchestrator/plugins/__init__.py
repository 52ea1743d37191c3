"""Users' own layers, samplers and models: their source, importing them, and their errors."""
