"""Models. `base` says what one is, `config` lists them, and each family has a folder."""
