"""`kernelmesh backup`."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import click

from kernelmesh.cli.display import format_bytes
from kernelmesh.service.options import client_options
from kernelmesh.service.security.tls import ForbiddenError
from kernelmesh.service.storage.database import KEY_NAME, Database
from kernelmesh.service.storage.files import replacing
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import calling
from kernelmesh.v1.node_pb2 import BackupRequest
from kernelmesh.v1.node_pb2_grpc import NodeStub


@click.command("backup")
@client_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    help="Where to write the copy.",
)
def command(node: Address, tls: Path | None, output: Path) -> None:
    """Copy the state of a running node or fusion centre to one file, for `kernelmesh restore`.

    The copy holds raw samples. So this needs an admin's certificate or, without TLS, the right to
    read the node's state directory.
    """
    with calling(node, tls) as stub, replacing(output) as draft:
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.writelines(_pieces(stub))
        with closing(Database(draft)) as database:
            database.verify(f"the copy from {node}")
    click.echo(f"Wrote {output} ({format_bytes(output.stat().st_size)}).")


def _pieces(stub: NodeStub, key: bytes = b"") -> Iterator[bytes]:
    for piece in stub.Backup(BackupRequest(key=key)):
        if piece.key_directory and not key:
            yield from _pieces(stub, _read_key(Path(piece.key_directory, KEY_NAME)))
        yield piece.data


def _read_key(path: Path) -> bytes:
    try:
        return path.read_bytes() or b"?"
    except OSError as error:
        raise ForbiddenError(
            f"cannot read {path} ({error.strerror}); without TLS, run this on the node's own "
            "device, as the user that runs the node"
        ) from error
