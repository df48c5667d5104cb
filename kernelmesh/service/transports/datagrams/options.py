"""The options that put a service on carriers of datagrams."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from kernelmesh.errors import InputError
from kernelmesh.replication.datagram.medium import LEAST_FRAME_BYTES, LoRa, Medium
from kernelmesh.service.options import AddressType, combine, option
from kernelmesh.service.security.fleet_key import FLEET_KEY_FILE, read_fleet_key
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.datagrams.carrier import Carrier
from kernelmesh.service.transports.datagrams.kiss import Modem
from kernelmesh.service.transports.datagrams.udp import DEFAULT_GROUP, AtCentre, Multicast, ToCentre

_Command = Callable[..., None]


@dataclass(frozen=True)
class Datagrams:
    carriers: list[Carrier]
    key: bytes

    @property
    def has_centre(self) -> bool:
        return any(isinstance(each, ToCentre) for each in self.carriers)


_key_option = option(
    "--fleet-key",
    type=click.Path(dir_okay=False, path_type=Path),
    help=f"The key that seals datagrams.  [default: {FLEET_KEY_FILE} in the --tls directory]",
)
_node_options = combine(
    option(
        "--broadcast",
        type=AddressType(),
        is_flag=False,
        flag_value=DEFAULT_GROUP,
        metavar="[GROUP:PORT]",
        help=f"Find and reach the fleet by UDP multicast, on {DEFAULT_GROUP} unless given.",
    ),
    option(
        "--broadcast-interface",
        default="0.0.0.0",
        metavar="IP",
        help="This device's address on the network to broadcast on, if not the default route's.",
    ),
    option("--fusion-udp", type=AddressType(), help="Reach this fusion centre by UDP."),
    option("--radio", type=Path, metavar="PORT", help="Broadcast through this KISS LoRa modem."),
    option("--radio-baud", default=115200, help="The serial port's speed."),
    option("--radio-sf", type=click.IntRange(7, 12), default=10, help="Its spreading factor."),
    option("--radio-khz", type=click.FloatRange(7, 500), default=125.0, help="Its bandwidth."),
    option(
        "--radio-frame",
        type=click.IntRange(LEAST_FRAME_BYTES, 255),
        default=LEAST_FRAME_BYTES,
        help="The most bytes in a frame. Give every node the same.",
    ),
    option(
        "--radio-duty",
        type=click.FloatRange(0, 100, min_open=True),
        default=1.0,
        metavar="PERCENT",
        help="The most of any hour to transmit for.",
    ),
    _key_option,
)
_centre_options = combine(
    option("--listen-udp", type=AddressType(), help="Also take nodes' --fusion-udp here."),
    _key_option,
)


def node_datagram_options(command: _Command) -> _Command:
    """The command gets them as one argument, `datagrams`."""

    @_node_options
    @wraps(command)
    def gather(
        broadcast: Address | None,
        broadcast_interface: str,
        fusion_udp: Address | None,
        radio: Path | None,
        radio_baud: int,
        radio_sf: int,
        radio_khz: float,
        radio_frame: int,
        radio_duty: float,
        fleet_key: Path | None,
        **options: Any,
    ) -> None:
        medium, carriers = Medium.with_heartbeat(options["heartbeat"]), list[Carrier]()
        if broadcast:
            carriers.append(Multicast(broadcast, broadcast_interface, medium))
        if radio:
            lora = LoRa(radio_sf, radio_khz, radio_duty / 100)
            carriers.append(Modem(radio, radio_baud, Medium.of_radio(lora, radio_frame)))
        if (options["fusion"] or fusion_udp) and (carriers or options["peer"]):
            raise click.UsageError("a node has peers or a fusion centre, not both")
        if fusion_udp and options["fusion"]:
            raise click.UsageError("give --fusion or --fusion-udp, not both")
        if fusion_udp:
            carriers.append(ToCentre(fusion_udp, medium))
        command(datagrams=_with_key(carriers, fleet_key, options["tls"]), **options)

    return gather


def centre_datagram_options(command: _Command) -> _Command:
    @_centre_options
    @wraps(command)
    def gather(listen_udp: Address | None, fleet_key: Path | None, **options: Any) -> None:
        medium = Medium.with_heartbeat(options["heartbeat"])
        carriers: list[Carrier] = [AtCentre(listen_udp, medium)] if listen_udp else []
        command(datagrams=_with_key(carriers, fleet_key, options["tls"]), **options)

    return gather


def _with_key(carriers: list[Carrier], path: Path | None, tls: Path | None) -> Datagrams:
    if not carriers:
        return Datagrams([], b"")
    if path is None and tls is not None:
        path = tls / FLEET_KEY_FILE
    if path is None:
        raise InputError(
            "datagrams are sealed with the fleet's key; make one with `kernelmesh enroll`, and "
            "pass --tls DIR or --fleet-key FILE"
        )
    return Datagrams(carriers, read_fleet_key(path))
