"""What every kernelmesh process does first, and how it reports failure."""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

import click

from kernelmesh.errors import KernelmeshError


def require_posix(program: str) -> None:
    """For what runs a node or a centre, which need file locks, signals and uvloop."""
    if not all(map(find_spec, ("fcntl", "uvloop"))):
        raise KernelmeshError(
            f"{program} needs Linux or macOS, with uvloop; on Windows, run it under WSL"
        )


def run_service(program: str, module: str) -> None:
    def load() -> click.Command:
        require_posix(program)
        return import_module(module).command

    run_command(load)


def run_command(load: Callable[[], click.Command]) -> None:
    """`load` imports the command, since numpy and gRPC read their settings when first imported."""
    # Idle BLAS threads spin, and these matrices are too small to gain from them.
    for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(variable, "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    # A column may be called Küche, and the locale may be ASCII.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        load()()
    except KeyboardInterrupt:  # while importing; after that, click reports it
        sys.exit(130)
    except KernelmeshError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(
            f"Error: {error.filename}: {error.strerror}" if error.filename else f"Error: {error}"
        )
