"""Carries a replica's datagrams over UDP or a radio."""
