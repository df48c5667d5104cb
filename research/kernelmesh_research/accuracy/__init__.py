"""The accuracy benchmark: error against bits, and what the default method withstands."""
