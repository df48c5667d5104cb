"""Opens what earlier releases stored. Nothing else in the package knows their formats."""
