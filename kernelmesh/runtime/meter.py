"""The bytes that this process has sent on its links, gRPC, TLS and TCP/IP included.

gRPC hides its sockets, so they are found among the open files and Linux is asked for its counts.
Other systems get an estimate.
"""

import os
import socket
import stat
import struct
import sys
import time
from contextlib import suppress

_IS_MEASURED = sys.platform == "linux"
# tcpi_segs_out and tcpi_bytes_sent of struct tcp_info, as of Linux 4.19.
_TCP_INFO = struct.Struct("136xI60xQ")
_IPV4_HEADERS, _IPV6_HEADERS = 52, 72  # with TCP's timestamp option
_ESTIMATED_FRAME_OVERHEAD = 118
# gRPC closes a socket without notice, and what it sent since the last reading goes uncounted.
_READING_PERIOD_S = 0.5


class WireMeter:
    def __init__(self, listening_port: int) -> None:
        self._listening_port = listening_port
        self._total = 0
        self._read_at = 0.0
        self._sockets: dict[int, tuple[int, int, int]] = {}  # descriptor: inode, headers, count

    def watch(self, remote_port: int, accepted: bool) -> None:
        """Start counting the socket of a link that has just come up."""
        if not _IS_MEASURED:
            return
        self.read()
        for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - self._sockets.keys():  # noqa: PTH208
            with suppress(OSError), socket.socket(fileno=_copy_if_socket(descriptor)) as copy:
                if copy.type != socket.SOCK_STREAM or copy.family == socket.AF_UNIX:
                    continue
                host, port, *_ = copy.getpeername()
                was_accepted = copy.getsockname()[1] == self._listening_port
                if (port, was_accepted) == (remote_port, accepted):
                    headers = _IPV4_HEADERS if "." in host else _IPV6_HEADERS
                    self._sockets[descriptor] = os.fstat(descriptor).st_ino, headers, 0

    def sent(self, frame_bytes: int) -> None:
        if not _IS_MEASURED:
            self._total += frame_bytes + _ESTIMATED_FRAME_OVERHEAD
        elif time.monotonic() - self._read_at > _READING_PERIOD_S:
            self.read()

    def read(self) -> int:
        self._read_at = time.monotonic()
        for descriptor, (inode, headers, counted) in list(self._sockets.items()):
            del self._sockets[descriptor]
            with (
                suppress(OSError, struct.error),
                socket.socket(fileno=_copy_if_socket(descriptor)) as copy,
            ):
                if os.fstat(copy.fileno()).st_ino == inode:
                    info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
                    segments, data_bytes = _TCP_INFO.unpack(info)
                    count = data_bytes + headers * segments
                    self._total += max(0, count - counted)
                    self._sockets[descriptor] = inode, headers, count
        return self._total


def _copy_if_socket(descriptor: int) -> int:
    # Closing a copy of the database's descriptor would release SQLite's lock on it.
    if not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
        raise OSError("not a socket")
    return os.dup(descriptor)
