"""python -m benchmarks.speed FOLDER [PART]..."""

from pathlib import Path

import click

from kernelmesh.service.process import run_command


def _load() -> click.Command:
    from benchmarks.speed import fleet, growth, in_process, one_node, scale

    usual = {
        "rows": in_process.row_by_row,
        "batches": in_process.in_batches,
        "time-order": in_process.in_time_order,
        "simulate": in_process.simulator,
        "ingest": one_node.ingest,
        "latency": one_node.latency,
        "flower": fleet.beside_flower,
        "wire": fleet.wire_bytes,
        "growth": lambda _: growth.every_interface(),
    }
    parts = usual | {
        "real-scale": lambda _: scale.real_fleets(),
        "simulated-scale": lambda _: scale.simulated_fleets(),
        "idle": fleet.idle,
    }

    @click.command()
    @click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
    @click.argument("chosen", nargs=-1, type=click.Choice(list(parts)))
    def command(folder: Path, chosen: tuple[str, ...]) -> None:
        """Measure kernelmesh beside its peers on the data sets in FOLDER, and print Markdown.

        With no part named it runs all but the last three, which are slow or need much memory.
        """
        for name in chosen or usual:
            parts[name](folder)

    return command


if __name__ == "__main__":
    run_command(_load)
