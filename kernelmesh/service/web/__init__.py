"""HTTP: what a node and a centre both serve."""
