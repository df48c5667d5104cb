"""Compares kernelmesh_sent_bytes_total with the kernel's count. Run under `unshare --net`.

Only links use IPv4 here: samples, status and metrics go over IPv6, which the kernel counts apart.
Both counts are of IP bytes, with no Ethernet headers.
"""

import json
import subprocess
import sys
from pathlib import Path

import psutil

from kernelmesh.service.security.authority import Authority
from tests.support.fleet import eventually, make_batch, make_model, running_fleet, start_together


def ipv4_bytes_sent():
    lines = Path("/proc/net/netstat").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("IpExt:"))
    return int(values[names.index("OutOctets")])


def count(secure):
    with running_fleet() as fleet:
        fleet.use_model(make_model("omkl"))
        authority = Authority(fleet.directory / "fleet")
        hub, node = (
            fleet.add(name, tls=authority.enroll(name, "node") if secure else None, start=False)
            for name in ("hub", "node")
        )
        node.arguments += ["--peer", hub.address]
        node.address = node.address._replace(host="::1")
        for each in (hub, node):
            each.metrics_address = each.metrics_address._replace(host="::1")
        before = ipv4_bytes_sent()
        start_together(hub)
        start_together(node)
        eventually(lambda: node.status().peers_connected)
        for seed in range(100):
            node.learn(make_batch(1, seed))
        eventually(lambda: not node.status().settling)
        metered = sum(each.metric("kernelmesh_sent_bytes_total") for each in (hub, node))
        return {"metered": metered, "kernel": ipv4_bytes_sent() - before}


if __name__ == "__main__":
    if any(each.isup for each in psutil.net_if_stats().values()):
        sys.exit("Run this in a new network namespace: unshare --net ...")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print(json.dumps({"plain": count(secure=False), "tls": count(secure=True)}))
