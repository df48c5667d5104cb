"""`kernelmesh revise`."""

from pathlib import Path

import click
from msgspec.structs import replace

from kernelmesh.cli.dialect_options import dialect_options, gather
from kernelmesh.cli.model_options import report_reading, settings_option
from kernelmesh.client.session import CALL_TIMEOUT_S
from kernelmesh.member.revision import Revision
from kernelmesh.schema.schema import Input, Schema
from kernelmesh.schema.values import printable
from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import TIMEOUT_S, calling
from kernelmesh.service.transports.revisions import write_revision
from kernelmesh.tables.reading import Dialect
from kernelmesh.tables.revision_sample import infer_inputs, read_sample
from kernelmesh.v1.node_pb2 import DescribeRequest


@click.command("revise")
@click.argument(
    "sample", required=False, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@client_options
@click.option("--add", multiple=True, metavar="COL", help="Add an input. Repeatable.")
@click.option("--remove", multiple=True, metavar="COL", help="Remove an input. Repeatable.")
@click.option("--add-class", multiple=True, metavar="C", help="Add a class. Repeatable.")
@settings_option
@click.option("--dry-run", is_flag=True, help="Say what would change, and change nothing.")
@dialect_options
@gather(Dialect, "dialect")
def command(
    sample: Path | None,
    node: Address,
    tls: Path | None,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    add_class: tuple[str, ...],
    settings: dict[str, str],
    dry_run: bool,
    dialect: Dialect,
) -> None:
    """Change the inputs, classes or settings of a whole running fleet, through any one member.

    SAMPLE is a few hundred typical rows. It gives the kind of each added input, and new scales for
    the fleet's columns that it has. It is not learned. Without it, an added input is a number.

    \b
      kernelmesh revise recent.csv --add pressure --remove humidity
      kernelmesh revise --add-class smoke --dry-run
    """
    if not (sample or add or remove or add_class or settings):
        raise click.UsageError("give a SAMPLE, or --add, --remove, --add-class or --set")
    revision = Revision(tuple(map(Input, add)), remove, add_class, settings)
    with calling(node, tls) as stub:
        if sample:
            schema = Schema.unpack(stub.Describe(DescribeRequest(), timeout=TIMEOUT_S).schema)
            inputs, notes = infer_inputs(sample, add, schema, dialect)
            revision = replace(revision, add=inputs)
            columns, skipped, more = read_sample(sample, revision.schema_from(schema), dialect)
            report_reading([*dict.fromkeys(notes + more)], skipped)
            revision = replace(revision, sample=columns)
        changes = stub.Revise(write_revision(revision, dry_run), timeout=CALL_TIMEOUT_S).changes
    click.echo("This would:" if dry_run else "The fleet will:")
    for change in changes:
        click.echo(f"  {printable(change)}")
    if not dry_run:
        click.echo("`kernelmesh status` shows which members have the new generation.")
