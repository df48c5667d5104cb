"""Keeps every member's ledger in step, as state machines that do no I/O."""
