"""The ledger, the link protocol and the fleet members built on them, as state machines."""
