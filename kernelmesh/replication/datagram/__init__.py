"""Keeps ledgers in step over frames that may be lost, repeated or reordered."""
