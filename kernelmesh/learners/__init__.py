"""The methods that a node can run, behind one interface."""
