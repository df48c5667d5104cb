"""The accuracy benchmark: error against bits, beside yardsticks."""
