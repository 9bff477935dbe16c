"""Graph-to-graph transformations and analyses."""
