"""Graph recommenders: an encoder of items over any layer, a query, and their learner."""
