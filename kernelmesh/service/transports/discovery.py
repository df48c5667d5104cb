"""Finds the fleet's other nodes on this device's networks, by mDNS.

Anyone on a network can announce anything, so what is found is only an address to try. TLS decides
whether a member of the fleet answers there.
"""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address, IPv4Interface

import ifaddr
from zeroconf import IPVersion, ServiceInfo, ServiceStateChange, Zeroconf
from zeroconf.asyncio import AsyncServiceBrowser, AsyncServiceInfo, AsyncZeroconf

from kernelmesh.service.security.tls import Credentials
from kernelmesh.service.transports.address import Address

_SERVICE_TYPE = "_kernelmesh._tcp.local."
_MAX_PEERS = 256
_ANSWER_MS = 3000
# How often to look for a change of this device's addresses, and to ask again for a peer's.
_LOOK_S = 5.0


class Discovery:
    """It runs on the interface of the address that the node listens on, or on all for 0.0.0.0."""

    def __init__(self, credentials: Credentials, listen: Address) -> None:
        self._listen = listen
        # The prefix spares other fleets on the network handshakes that must fail.
        self._prefix = f"{_label(credentials.ca)}-"
        self._host = self._prefix + _label(credentials.identity.name.encode())
        self._instance = f"{self._host}.{_SERVICE_TYPE}"
        self._peers: dict[str, Address | None] = {}  # by instance; None until it is resolved
        self._unresolved: set[str] = set()
        self._has_news = asyncio.Event()

    def peers(self) -> list[Address]:
        return [address for address in self._peers.values() if address]

    def peers_to_dial(self) -> list[Address]:
        """A pair needs one link, so only one of its two ends dials."""
        return [each for name, each in self._peers.items() if each and name > self._instance]

    async def run(self, announce: bool) -> None:
        """A device may start before its network does, and be given another address later."""
        while True:
            interfaces = self._interfaces()
            async with self._browsing(interfaces, announce) as zeroconf:
                while self._interfaces() == interfaces:
                    self._has_news.clear()
                    names = list(self._unresolved)
                    await asyncio.gather(*(self._resolve(zeroconf, n, interfaces) for n in names))
                    with suppress(TimeoutError):
                        await asyncio.wait_for(self._has_news.wait(), _LOOK_S)
            self._peers.clear()
            self._unresolved.clear()

    def _interfaces(self) -> set[IPv4Interface]:
        own = {
            IPv4Interface((each.ip, each.network_prefix))
            for adapter in ifaddr.get_adapters()
            for each in adapter.ips
            if each.is_IPv4
        }
        if self._listen.is_any:
            return {each for each in own if not each.is_loopback}
        return {each for each in own if str(each.ip) == self._listen.host}

    @asynccontextmanager
    async def _browsing(
        self, interfaces: set[IPv4Interface], announce: bool
    ) -> AsyncIterator[Zeroconf]:
        addresses = [str(each.ip) for each in interfaces]
        async with (
            AsyncZeroconf(addresses, ip_version=IPVersion.V4Only) as mdns,
            AsyncServiceBrowser(mdns.zeroconf, _SERVICE_TYPE, handlers=[self._note_change]),
        ):
            if announce and addresses:
                record = ServiceInfo(
                    _SERVICE_TYPE,
                    self._instance,
                    self._listen.port,
                    server=f"{self._host}.local.",
                    parsed_addresses=addresses,
                )
                # The name is the certificate's, so it is not given up to whoever else claims it.
                await mdns.async_register_service(record, cooperating_responders=True)
            yield mdns.zeroconf

    def _note_change(self, name: str, state_change: ServiceStateChange, **_: object) -> None:
        if not name.startswith(self._prefix) or name == self._instance:
            return
        if state_change is ServiceStateChange.Removed:
            self._peers.pop(name, None)
            self._unresolved.discard(name)
        elif name in self._peers or len(self._peers) < _MAX_PEERS:
            self._peers.setdefault(name)
            self._unresolved.add(name)
            self._has_news.set()

    async def _resolve(self, zeroconf: Zeroconf, name: str, interfaces: set[IPv4Interface]) -> None:
        record = AsyncServiceInfo(_SERVICE_TYPE, name)
        if await record.async_request(zeroconf, _ANSWER_MS) and name in self._peers:
            self._unresolved.discard(name)
            hosts = map(IPv4Address, record.parsed_addresses(IPVersion.V4Only))
            host = nearby_host(list(hosts), interfaces)
            self._peers[name] = Address(str(host), record.port) if host and record.port else None


def nearby_host(hosts: list[IPv4Address], interfaces: set[IPv4Interface]) -> IPv4Address | None:
    """One of a peer's addresses on a network of ours.

    One that is also our own comes last: every device with Docker has 172.17.0.1.
    """
    own = {each.ip for each in interfaces}
    nearby = [host for host in hosts if any(host in each.network for each in interfaces)]
    return min(nearby, key=lambda host: (host in own, host), default=None)


def _label(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
