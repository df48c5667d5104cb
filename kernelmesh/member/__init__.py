"""A node and a fusion centre: a replica of the ledger, and what publishes to it."""
