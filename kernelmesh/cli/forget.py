"""`kernelmesh forget`."""

import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import click

from kernelmesh.client import Client
from kernelmesh.client.changes import Moment
from kernelmesh.errors import InputError
from kernelmesh.schema.durations import parse_duration
from kernelmesh.service.observe.logs import sentence
from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address


def read_time(text: str, now: float) -> Moment:
    """Stricter than the times in files, since a misreading here cannot be undone."""
    with suppress(ValueError):
        # First, as some counts also spell a date. Any other number is more likely a year, a
        # number of days or a date, and as a count it would forget everything.
        count = float(text)
        for unit in (1, 1000):
            if count == 0 or 1e9 <= count / unit < 1e10:
                return count / unit
    with suppress(ValueError):
        if not text.isdigit() or len(text) == len("20260314"):
            return datetime.fromisoformat(text)
    with suppress(InputError):
        return now - parse_duration(text)
    raise click.BadParameter(
        f"{text!r} is not a time; write 2026-03-14, 2026-03-14T09:30+01:00, seconds since 1970, "
        "or 7d for seven days ago"
    )


def _time(_: object, __: object, text: str | None) -> Moment | None:
    return None if text is None else read_time(text, time.time())


@click.command("forget")
@client_options
@click.option("--since", required=True, metavar="T", callback=_time, help="From this time on.")
@click.option("--until", metavar="T", callback=_time, help="Up to this time.  [default: no end]")
@click.option(
    "--drop-older",
    is_flag=True,
    help="Also give up what the node learned from samples that have left its archive.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be forgotten, and change nothing.")
def command(
    node: Address,
    tls: Path | None,
    since: Moment,
    until: Moment | None,
    drop_older: bool,
    dry_run: bool,
) -> None:
    """Remove a node's samples between two times, from its disk and from the fleet's model.

    This cannot be undone. T is a date or time such as 2026-03-14T09:30, in UTC unless it gives a
    zone; seconds since 1970; or a duration before now, such as 7d.
    """
    with Client(node, tls, connect_s=0) as client:
        for change in client.forget(since, until, drop_older=drop_older, dry_run=dry_run):
            click.echo(sentence(change))
