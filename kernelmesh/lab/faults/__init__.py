"""A deterministic fault simulation of the real core: `python -m kernelmesh.lab.faults`."""
