"""`kernelmesh enroll`."""

from pathlib import Path

import click

from kernelmesh.errors import InputError
from kernelmesh.replication.ledger.names import CENTRE, check_node_name
from kernelmesh.service.security.authority import AUTHORITY_DIRECTORY, Authority
from kernelmesh.service.security.fleet_key import FLEET_KEY_FILE
from kernelmesh.service.security.tls import ROLES


@click.command("enroll")
@click.argument("names", nargs=-1, metavar="NAME...")
@click.option(
    "--fleet",
    type=click.Path(file_okay=False, path_type=Path),
    default="fleet",
    show_default=True,
    help="Where the fleet's authority and certificates are kept.",
)
@click.option(
    "--role",
    type=click.Choice(list(ROLES)),
    help="A reader gets predictions and status. A feeder also sends samples, and an admin also "
    "revises the fleet and retires devices. Only a node can link to others.  "
    "[default: node, or as before with --renew]",
)
@click.option(
    "--days", type=click.IntRange(1, 36500), help="Expire after this long.  [default: never]"
)
@click.option("--renew", is_flag=True, help="Replace certificates that already exist.")
@click.option(
    "--new-fleet-key", is_flag=True, help="Replace the key that seals datagrams, for every node."
)
def command(
    names: tuple[str, ...],
    fleet: Path,
    role: str | None,
    days: int | None,
    renew: bool,
    new_fleet_key: bool,
) -> None:
    """Make certificates for a fleet, or for a device that joins it later.

    Each NAME gets a directory to copy to its device and pass as --tls. Enroll a fusion centre as
    `fusion`. The authority's key stays in FLEET/_authority: keep it private, and back it up.

    \b
      kernelmesh enroll kitchen garage roof
      kernelmesh enroll laptop --role admin
    """
    if not names and not new_fleet_key:
        raise click.UsageError("give the NAME of a device, or --new-fleet-key")
    if new_fleet_key and not (fleet / AUTHORITY_DIRECTORY).exists():
        raise InputError(f"{fleet} holds no fleet; name its directory with --fleet")
    for name in names:
        if name != CENTRE:
            check_node_name(name)
    authority = Authority(fleet)
    if authority.is_new:
        click.echo(f"Started a new fleet in {fleet.absolute()}.", err=True)
    if not renew and (taken := [name for name in names if authority.is_enrolled(name)]):
        raise InputError(f"{fleet} already has {', '.join(taken)}; pass --renew to replace")
    roles = {
        name: role or (authority.role_of(name) if authority.is_enrolled(name) else "node")
        for name in names
    }
    for name, its_role in roles.items():
        click.echo(authority.enroll(name, its_role, days))
    if new_fleet_key:
        click.echo("\n".join(map(str, authority.change_fleet_key())))
        click.echo(
            f"Copy {FLEET_KEY_FILE} to each node that you still trust, and restart it.", err=True
        )
