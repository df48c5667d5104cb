"""Sockets: links to other members, and calls from clients."""
