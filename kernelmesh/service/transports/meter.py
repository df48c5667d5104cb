"""The bytes that this process has sent on its links, gRPC, TLS and TCP/IP included.

gRPC hides its sockets, so they are found among the open files and Linux is asked for its counts.
These are IP bytes: Ethernet or radio framing comes on top. Other systems get an estimate.
"""

import asyncio
import os
import socket
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kernelmesh.v1.link_pb2 import Frame

_IS_MEASURED = sys.platform == "linux"
# tcpi_segs_out and tcpi_bytes_sent of struct tcp_info, as of Linux 4.19.
_TCP_INFO = struct.Struct("136xI60xQ")
_IP_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_IPV4_HEADERS, _IPV6_HEADERS = 52, 72  # with TCP's timestamp option
# What a small message takes besides itself.
MESSAGE_OVERHEAD_BYTES, TLS_MESSAGE_OVERHEAD_BYTES = 118, 140
# gRPC closes a socket without notice, and what it sent since the last reading goes uncounted.
_READING_DELAY_S = 0.25


class WireMeter:
    def __init__(self, listening_port: int) -> None:
        self._listening_port = listening_port
        self._total = 0
        self._reading_is_due = False
        self._sockets: dict[int, tuple[int, int, int]] = {}  # descriptor: inode, headers, count

    def watch(self, remote_port: int, accepted: bool) -> None:
        """Start counting the socket of a link that has just come up."""
        if not _IS_MEASURED:
            return
        descriptors = []
        with suppress(OSError):  # listing them takes one, and there may be none left
            descriptors = os.listdir("/proc/self/fd")  # noqa: PTH208
        for descriptor in map(int, descriptors):
            with suppress(OSError):
                inode = os.fstat(descriptor).st_ino
                if self._sockets.get(descriptor, (0,))[0] != inode:
                    self._consider(descriptor, inode, remote_port, accepted)

    def note_traffic(self, sent: Frame | None = None) -> None:
        """Call for each frame, in or out: acknowledging one costs bytes too."""
        if not _IS_MEASURED:
            self._total += 0 if sent is None else sent.ByteSize() + MESSAGE_OVERHEAD_BYTES
        elif not self._reading_is_due:
            self._reading_is_due = True
            asyncio.get_running_loop().call_later(_READING_DELAY_S, self._read_when_due)

    def add(self, wire_bytes: int) -> None:
        """Count a datagram, whose size is known."""
        self._total += wire_bytes

    def read(self) -> int:
        for descriptor, (inode, headers, counted) in list(self._sockets.items()):
            del self._sockets[descriptor]
            with suppress(OSError, struct.error), _borrow(descriptor) as link:
                info = link.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                if os.fstat(descriptor).st_ino == inode:
                    segments, data_bytes = _TCP_INFO.unpack(info)
                    count = data_bytes + headers * segments
                    self._total += max(0, count - counted)
                    self._sockets[descriptor] = inode, headers, count
        return self._total

    def _read_when_due(self) -> None:
        self._reading_is_due = False
        self.read()

    def _consider(self, descriptor: int, inode: int, remote_port: int, accepted: bool) -> None:
        with _borrow(descriptor) as found:
            if found.type == socket.SOCK_STREAM and found.family in _IP_FAMILIES:
                host, port, *_ = found.getpeername()
                was_accepted = found.getsockname()[1] == self._listening_port
                if (port, was_accepted) == (remote_port, accepted):
                    headers = _IPV4_HEADERS if "." in host else _IPV6_HEADERS
                    self._sockets[descriptor] = inode, headers, 0


@contextmanager
def _borrow(descriptor: int) -> Iterator[socket.socket]:
    """Raises OSError if the descriptor is not a socket. Either way it stays open."""
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()
