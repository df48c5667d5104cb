"""Runs `demo` on datagrams, and compares its count of bytes with the packets that the kernel saw.

    unshare --net python -m benchmarks.field.datagrams LOSS DATA --target y --topology broadcast

LOSS is the share of UDP packets to drop, from 0 to 1. Linux only, and in a namespace of its own.
"""

import json
import socket
import subprocess
import sys
import threading

_ALL_PROTOCOLS, _ETHERNET_BYTES, _PROTOCOL_AT = 3, 14, 23


def count_udp(tap: socket.socket, sizes: list[int]) -> None:
    while True:
        packet, (_, _, kind, *_) = tap.recvfrom(2048)
        if kind == socket.PACKET_OUTGOING and packet[_PROTOCOL_AT] == socket.IPPROTO_UDP:
            sizes.append(len(packet) - _ETHERNET_BYTES)


def main(loss: str, *arguments: str) -> None:
    if [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))]:
        sys.exit("run this under `unshare --net`")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    if float(loss):
        rule = f"ip protocol udp numgen random mod 1000 < {round(1000 * float(loss))} drop"
        chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
        subprocess.run(
            ["nft", "-f", "-"], input=f"table ip loss {{ {chain}; }}", text=True, check=True
        )
    tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(_ALL_PROTOCOLS))
    tap.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 24)
    sizes: list[int] = []
    threading.Thread(target=count_udp, args=(tap, sizes), daemon=True).start()
    demo = [sys.executable, "-m", "kernelmesh", "demo", "--json", *arguments]
    figures = json.loads(subprocess.check_output(demo))
    print(json.dumps(figures | {"kernel_bytes_per_sample": sum(sizes) / figures["samples"]}))


if __name__ == "__main__":
    main(*sys.argv[1:])
