"""Status, metrics and logs."""
