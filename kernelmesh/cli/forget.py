"""`kernelmesh forget`."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import click

from kernelmesh.errors import InputError
from kernelmesh.schema.durations import parse_duration
from kernelmesh.schema.times import count_to_seconds
from kernelmesh.service.observe.logs import sentence
from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import calling
from kernelmesh.v1.node_pb2 import ForgetRequest

# A smaller count is more likely a year or a number of days, and would forget everything.
_LEAST_COUNT = 1e8


def read_time(text: str, now: float) -> float:
    """Stricter than the times in files, since a misreading here cannot be undone."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    try:
        if (count := float(text)) >= _LEAST_COUNT or count == 0:
            return count_to_seconds(count)
    except ValueError:
        with suppress(InputError):
            return now - parse_duration(text)
    raise click.BadParameter(
        f"{text!r} is not a time; write 2026-03-14, 2026-03-14T09:30+01:00, seconds since 1970, "
        "or 7d for seven days ago"
    )


def _time(_: object, __: object, text: str | None) -> float | None:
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
def command(
    node: Address, tls: Path | None, since: float, until: float | None, drop_older: bool
) -> None:
    """Remove a node's samples between two times, from its disk and from the fleet's model.

    This cannot be undone. T is a date or time such as 2026-03-14T09:30, in UTC unless it gives a
    zone; seconds since 1970; or a duration before now, such as 7d.
    """
    with calling(node, tls) as stub:
        # No deadline: the node replays its archive before it answers.
        reply = stub.Forget(ForgetRequest(since=since, until=until, drop_older=drop_older))
    for change in reply.changes:
        click.echo(sentence(change))
