"""`kernelmesh export`."""

from pathlib import Path

import click

from kernelmesh import stored
from kernelmesh.cli.display import format_bytes
from kernelmesh.client.session import CALL_TIMEOUT_S
from kernelmesh.embedded import Learner
from kernelmesh.errors import InputError
from kernelmesh.export.formula import formula_of
from kernelmesh.export.header import to_header
from kernelmesh.export.onnx import to_onnx
from kernelmesh.learners.registry import live_method
from kernelmesh.member.shared_model import SharedModel
from kernelmesh.model.file import Model
from kernelmesh.schema.schema import Job, Kind
from kernelmesh.schema.values import show_all
from kernelmesh.service.options import client_options
from kernelmesh.service.storage.files import write_whole
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import calling
from kernelmesh.v1.node_pb2 import ModelFileRequest, SharedModelRequest


@click.command("export")
@client_options
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A name that ends in .onnx, .h, .state or .km. The file is replaced if it exists.",
)
def command(node: Address, tls: Path | None, output: Path) -> None:
    """Write the fleet's shared model, from a running node or fusion centre.

    \b
      model.onnx     for ONNX Runtime
      model.h        one C header for a microcontroller, which needs only math.h
      learner.state  for kernelmesh.embedded.Learner.load
      model.km       the first model file, for a new device that cannot get it from the fleet
    """
    kind = output.suffix.lower()
    if kind not in (".onnx", ".h", ".state", ".km"):
        raise InputError(f"cannot write {output.name}; end its name in .onnx, .h, .state or .km")
    if not output.parent.is_dir():
        raise InputError(f"cannot write {output}; there is no folder {output.parent}")
    if kind == ".km":
        write_whole(output, _first_model(node, tls).to_bytes())
    else:
        _write_shared_model(*_fetch(node, tls), output, kind)
    click.echo(f"Wrote {output} ({format_bytes(output.stat().st_size)}).")


def _write_shared_model(model: Model, shared: SharedModel, output: Path, kind: str) -> None:
    _check_exportable(model, shared)
    if kind == ".state":
        Learner.from_model(model, shared).save(output)
    elif kind == ".onnx":
        write_whole(output, to_onnx(formula_of(model, shared)))
    else:
        write_whole(output, to_header(formula_of(model, shared), output.stem).encode())
    times = [each.name for each in model.schema.inputs if each.kind == Kind.TIME]
    if times and kind != ".state":
        click.echo(
            f"note: give {show_all(times)} as seconds since 1970 modulo 604800, as a 32-bit float "
            "rounds the whole count by up to a minute",
            err=True,
        )


def _first_model(node: Address, tls: Path | None) -> Model:
    with calling(node, tls) as stub:
        pieces = stub.GetModelFile(ModelFileRequest(), timeout=CALL_TIMEOUT_S)
        return Model.from_bytes(b"".join(piece.data for piece in pieces))


def _fetch(node: Address, tls: Path | None) -> tuple[Model, SharedModel]:
    with calling(node, tls) as stub:
        pieces = list(stub.GetSharedModel(SharedModelRequest(), timeout=CALL_TIMEOUT_S))
    model = Model.from_bytes(b"".join(piece.model_file for piece in pieces))
    return model, stored.decode(b"".join(piece.contributions for piece in pieces), SharedModel)


def _check_exportable(model: Model, shared: SharedModel) -> None:
    if model.schema.job != Job.CALIBRATE:
        raise InputError(
            f"a fleet made with --{model.schema.job} answers from each series' history, which "
            "stays on its node, so there is no model of one row to export"
        )
    if not model.schema.has_one_prediction:
        raise InputError("export takes a model of one target")
    if live_method(model.method).pooling is None:
        raise InputError(f"{model.method} gives each node its own model, and none that is shared")
    if not any(each.vector.any() for each in shared.contributions):
        raise InputError("the fleet has learned nothing yet; send it labelled samples first")
