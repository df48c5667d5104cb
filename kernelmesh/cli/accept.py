"""`kernelmesh accept`."""

from pathlib import Path

import click

from kernelmesh.client import Client
from kernelmesh.schema.values import show_all
from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address


@click.command("accept")
@client_options
@click.option("--site", metavar="NAME", help="By default, every site of the node that is alarming.")
def command(node: Address, tls: Path | None, site: str | None) -> None:
    """Tell a watching node that a change is normal, so that it stops alarming.

    The site forgets what was normal, and learns anew from its next readings.
    """
    with Client(node, tls) as client:
        sites = client.accept(site)
    if not sites:
        click.echo("No site of this node is alarming, so nothing has changed.")
    else:
        click.echo(f"Accepted the change{'' if sites == [''] else f' at {show_all(sites)}'}.")
