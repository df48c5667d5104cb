"""UDP: to a multicast group, to a fusion centre, and at that centre."""

import asyncio
import ipaddress
import socket
import sys
from contextlib import suppress
from dataclasses import replace
from typing import Any

from kernelmesh.errors import InputError
from kernelmesh.replication.datagram.medium import Medium
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.datagrams.carrier import Carrier

DEFAULT_GROUP = "239.255.70.70:7071"
_IPV6_AND_UDP_BYTES = 48
_IP_MULTICAST_ALL = 49  # Linux's


class _Udp(Carrier):
    _socket: socket.socket

    def __init__(self, address: Address, medium: Medium) -> None:
        self.name = str(address)
        self.medium = medium
        if ":" in address.host:
            self.medium = replace(medium, overhead_bytes=_IPV6_AND_UDP_BYTES)
        self._address = address

    async def open(self) -> int:
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(*self._address, type=socket.SOCK_DGRAM)
        # IPv4 first, as the smaller header, and so that both ends take `localhost` alike.
        family, _, _, _, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        try:
            self._socket.setblocking(False)
            self._set_up(address)
        except BaseException:
            self._socket.close()
            raise
        return self._socket.fileno()

    def read(self) -> list[tuple[bytes, Any]]:
        with suppress(BlockingIOError, ConnectionRefusedError):
            return [self._socket.recvfrom(self.medium.frame_bytes + 1)]
        return []

    def close(self) -> None:
        self._socket.close()

    def _set_up(self, address: Any) -> None:
        self._socket.connect(address)


class Multicast(_Udp):
    kind = "multicast"

    def __init__(self, group: Address, interface: str, medium: Medium) -> None:
        """`interface` is one of this device's addresses, or 0.0.0.0 for the default route's."""
        super().__init__(group, medium)
        try:
            self._interface = ipaddress.IPv4Address(interface).packed
            is_group = ipaddress.IPv4Address(group.host).is_multicast and group.port
        except ValueError as error:
            raise InputError(
                f"a multicast group and interface are IPv4 addresses: {error}"
            ) from None
        if not is_group:
            raise InputError(f"{group} is not a multicast group; use one such as {DEFAULT_GROUP}")

    def send(self, frame: bytes, address: Any) -> None:
        with suppress(BlockingIOError):
            self._socket.sendto(frame, tuple(self._address))

    def _set_up(self, address: Any) -> None:
        set_option, membership = self._socket.setsockopt, socket.inet_aton(address[0])
        # Several nodes may share a device.
        set_option(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.bind(address)
        try:
            set_option(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, self._interface)
            set_option(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership + self._interface)
        except OSError as error:
            advice = "check the network, or give this device's address as --broadcast-interface"
            raise OSError(error.errno, f"{error.strerror}; {advice}") from None
        if sys.platform == "linux":  # or it would hear the group on every interface that does
            set_option(socket.IPPROTO_IP, _IP_MULTICAST_ALL, 0)


class ToCentre(_Udp):
    kind = "centre"

    def send(self, frame: bytes, address: Any) -> None:
        with suppress(BlockingIOError, ConnectionRefusedError):
            self._socket.send(frame)


class AtCentre(_Udp):
    kind = "centre"

    def send(self, frame: bytes, address: Any) -> None:
        with suppress(OSError):  # one node's bad route must not close the socket of all
            self._socket.sendto(frame, address)

    def _set_up(self, address: Any) -> None:
        try:
            self._socket.bind(address)
        except OSError as error:
            raise InputError(f"cannot listen for UDP on {self.name}: {error.strerror}") from None
