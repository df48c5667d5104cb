"""`kernelmesh retire`."""

from pathlib import Path

import click

from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import TIMEOUT_S, calling
from kernelmesh.v1.node_pb2 import RetireRequest


@click.command("retire")
@click.argument("name")
@client_options
@click.option("--force", is_flag=True, help="Retire a name that the node has never heard of.")
def command(name: str, node: Address, tls: Path | None, force: bool) -> None:
    """Remove a device from the fleet for good.

    Its contribution leaves every node's model, and its certificate is refused from then on. This
    cannot be undone: to bring the device back, enroll it under a new name.
    """
    with calling(node, tls) as stub:
        stub.Retire(RetireRequest(name=name, force=force), timeout=TIMEOUT_S)
    click.echo(f"Retired {name}.")
    click.echo(
        "The device still holds its own samples, the model as it last saw it, and the fleet key. "
        "If the fleet uses datagrams, a thief can still read them, and publish or retire under any "
        "name, until you change that key with `kernelmesh enroll --new-fleet-key`.",
        err=True,
    )
