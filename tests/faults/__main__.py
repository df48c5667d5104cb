"""Runs the fault simulation for a range of seeds."""

import time

import click

from kernelmesh.cli.display import progress_bar
from tests.faults.audit import BrokenPromiseError
from tests.faults.trial import run_seed


@click.command("python -m tests.faults")
@click.option("--seed", default=0, show_default=True, help="The first seed.")
@click.option("--count", default=1, show_default=True, help="How many seeds to run.")
@click.option("--trace", is_flag=True, help="Print each fault, and a traceback on failure.")
@click.option("--datagrams", is_flag=True, help="Use datagram links, alone or with connections.")
@click.option("--revisions", is_flag=True, help="Also revise the fleet, which is far slower.")
def command(seed: int, count: int, trace: bool, datagrams: bool, revisions: bool) -> None:
    """Run fleets through seeded faults, and check that they keep their promises."""
    failures = 0
    with progress_bar(count) as show:
        for done in range(count):
            show(done, f"seed {seed + done}")
            try:
                run_seed(seed + done, click.echo if trace else lambda _: None, datagrams, revisions)
            except BrokenPromiseError as error:
                if trace:
                    raise
                failures += 1
                click.echo(error)
    click.echo(f"{failures} of {count} seeds failed, in {time.process_time():.0f} CPU seconds")
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    command()
