"""One link between two members."""
