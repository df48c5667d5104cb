"""The options of `kernelmesh-node`, and the service that they make."""

from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import click
import uvloop
from click.core import ParameterSource

from kernelmesh.errors import InputError
from kernelmesh.learners.base import NodeContext
from kernelmesh.member.node import Node
from kernelmesh.schema.values import check_position
from kernelmesh.service.lifecycle import Config, Service
from kernelmesh.service.options import AddressType, option, retention_options, service_options
from kernelmesh.service.startup import fresh_rng, start_up
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.datagrams.options import Datagrams, node_datagram_options
from kernelmesh.service.transports.datagrams.serving import serving_datagrams
from kernelmesh.service.transports.server import serving
from kernelmesh_node.advising import advising
from kernelmesh_node.intake import Intake
from kernelmesh_node.rpc import NodeRpc


def _parse_position(_: object, __: object, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        latitude, longitude = map(float, text.split(","))
        return check_position(latitude, longitude)
    except ValueError:
        raise click.BadParameter("write two numbers, as in 48.85,2.35") from None
    except InputError as error:
        raise click.BadParameter(str(error)) from None


def _prepare_discovery(options: dict[str, Any], has_centre: bool) -> None:
    if has_centre:
        raise click.UsageError("a node has peers or a fusion centre, not both")
    if not options["tls"]:
        raise click.UsageError("--discover needs --tls, which tells the fleet from strangers")
    listen = options["listen"]
    if click.get_current_context().get_parameter_source("listen") == ParameterSource.DEFAULT:
        options["listen"] = listen._replace(host="0.0.0.0")
    elif not (listen.is_any or listen.host.replace(".", "").isdigit()):
        raise click.UsageError("with --discover, give --listen an IPv4 address, or 0.0.0.0")


@click.command("kernelmesh-node")
@option("--name", required=True, help="This node's name, unique in its fleet.")
@service_options
@option("--peer", type=AddressType(), multiple=True, help="Link to this node. May be repeated.")
@option("--fusion", type=AddressType(), help="Link to this fusion centre, and to no peers.")
@option(
    "--discover",
    is_flag=True,
    help="Find this network's peers by mDNS, and link to them. Makes --listen 0.0.0.0:7070 the "
    "default.",
)
@node_datagram_options
@option(
    "--http",
    type=AddressType(),
    help="Serve JSON and the fleet page here: plain on loopback, else mutual TLS.",
)
@option(
    "--mqtt",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="CONFIG.toml",
    help="Take samples from an MQTT broker, as this file describes.",
)
@option(
    "--position", metavar="LAT,LON", callback=_parse_position, help="Where this node is, for halk."
)
@retention_options
@click.version_option(package_name="kernelmesh")
def command(
    name: str,
    peer: tuple[Address, ...],
    fusion: Address | None,
    http: Address | None,
    mqtt: Path | None,
    position: tuple[float, float] | None,
    datagrams: Datagrams,
    **options: Any,
) -> None:
    """Run a node: it learns from its own samples, and shares what it learns with its fleet.

    A link needs naming at one end only, and updates are relayed, so a new node can join by naming
    any one node that is already there. It gets the model file from that node.
    """
    has_centre = bool(fusion) or datagrams.has_centre
    if options["discover"]:
        _prepare_discovery(options, has_centre)
    dial = (fusion,) if fusion else tuple(dict.fromkeys(peer))
    model, method, timing, config = start_up(**options, dial=dial, has_centre=has_centre)
    context = NodeContext(name, fresh_rng(), position)
    node = Node(model, method, context, timing, has_centre=has_centre)
    uvloop.run(_serve(node, config, datagrams, http, mqtt))


async def _serve(
    node: Node, config: Config, datagrams: Datagrams, http: Address | None, mqtt: Path | None
) -> None:
    service = Service(node, config)
    intake = Intake(node, service)
    ways_in: list[AbstractAsyncContextManager[None]] = [
        intake.serving(),
        serving_datagrams(service, datagrams),
        serving(NodeRpc(service, intake)),
        advising(service, node),
    ]
    # Their libraries take memory and time to load, so each loads only when asked for.
    if http:
        from kernelmesh_node.http import serve_http

        ways_in.append(serve_http(http, service, intake, node))
    if mqtt:
        from kernelmesh_node.mqtt.gateway import MqttGateway

        ways_in.append(MqttGateway(mqtt, service, intake, node).serving())

    await service.run(*ways_in)
