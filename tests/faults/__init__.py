"""A deterministic fault simulation of the real core: `python -m tests.faults`."""
