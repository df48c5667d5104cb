"""The options of `kernelmesh-fusion`, and the service that they make."""

from typing import Any

import click
import uvloop

from kernelmesh.member.centre import Centre
from kernelmesh.member.rehearsal import check_model
from kernelmesh.service.lifecycle import Config, Service
from kernelmesh.service.options import AddressType, option, service_options
from kernelmesh.service.startup import fresh_rng, start_up
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.datagrams.options import Datagrams, centre_datagram_options
from kernelmesh.service.transports.datagrams.serving import serving_datagrams
from kernelmesh.service.transports.rpc import MemberRpc
from kernelmesh.service.transports.server import serving


@click.command("kernelmesh-fusion")
@service_options
@centre_datagram_options
@option(
    "--http",
    type=AddressType(),
    help="Serve the fleet page here: plain on loopback, else mutual TLS.",
)
@click.version_option(package_name="kernelmesh")
def command(http: Address | None, datagrams: Datagrams, **options: Any) -> None:
    """Run a fusion centre, which nodes name with --fusion.

    It sends every node one stream of changes to the shared model, so a node's traffic does not
    grow with the fleet. If its state is lost, the nodes give it back.
    """
    model, method, timing, config = start_up(**options)
    check_model(model, method)
    uvloop.run(_serve(Centre(model, method, timing, fresh_rng()), config, datagrams, http))


async def _serve(
    centre: Centre, config: Config, datagrams: Datagrams, http: Address | None
) -> None:
    service = Service(centre, config)
    ways_in = [serving_datagrams(service, datagrams), serving(MemberRpc(service))]
    if http:  # its library takes memory and time to load
        from kernelmesh.service.web.page import FleetPage
        from kernelmesh.service.web.server import WebServer

        server = WebServer(http, service)
        FleetPage(server, service, centre)
        ways_in.append(server.serving())
    await service.run(*ways_in)
