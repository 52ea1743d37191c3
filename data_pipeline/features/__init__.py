"""From tables of items and users to model inputs."""
