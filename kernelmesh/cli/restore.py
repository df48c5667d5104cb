"""`kernelmesh restore`."""

import shutil
from contextlib import closing
from pathlib import Path

import click

from kernelmesh.errors import InputError
from kernelmesh.service.storage.database import FILE_NAME, Database
from kernelmesh.service.storage.files import replacing


@click.command("restore")
@click.argument("backup", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    required=True,
    help="The state directory to make. It must be new or empty.",
)
def command(backup: Path, state: Path) -> None:
    """Make a state directory from a file that `kernelmesh backup` wrote."""
    # A log left by the old database would be applied to the new one, and ruin it.
    if state.exists() and any(each.name != "lost+found" for each in state.iterdir()):
        raise InputError(f"{state} is not empty; stop its node and move it aside first")
    with closing(Database(backup)) as database:
        database.verify(str(backup))
    state.mkdir(mode=0o700, parents=True, exist_ok=True)
    with replacing(state / FILE_NAME) as draft:
        draft.touch(0o600)
        shutil.copyfile(backup, draft)
    click.echo(f"Restored {state}. Start the node on it, with the same name.")
