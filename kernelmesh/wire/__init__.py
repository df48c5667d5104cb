"""Quantizers and bit packing."""
