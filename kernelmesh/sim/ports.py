"""Loopback ports for processes that must know each other's addresses before they start."""

import socket

from kernelmesh.service.transports.address import Address


def free_address() -> Address:
    """Return a port that the system will not hand to anyone else for about a minute.

    A closed connection leaves its port in TIME_WAIT, where only a listener that asks for it by
    number can have it.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = Address(*listener.getsockname())
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address
