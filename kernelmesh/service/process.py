"""What every kernelmesh process does first, and how it reports failure."""

import io
import os
import sys
from collections.abc import Callable

import click

from kernelmesh.errors import KernelmeshError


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
