"""The entry point. Each command is a module of this package, imported only when it is used."""

from importlib import import_module

import click

from kernelmesh.service.process import run_command

COMMANDS = (
    *("demo", "simulate", "init", "enroll"),
    *("feed", "predict", "explain", "export", "status", "accept"),
    *("revise", "forget", "retire", "backup", "restore"),
    *("accuracy", "trials", "reproduce", "gulf"),
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"kernelmesh.cli.{cmd_name}").command
        # Otherwise the list of commands cuts each summary off at the end of its line.
        command.short_help = command.get_short_help_str(limit=200)
        return command


@click.group(cls=_Commands)
@click.version_option(package_name="kernelmesh")
def kernelmesh() -> None:
    """Learn one predictor across a fleet of small devices, on a few bits per sample."""


def main() -> None:
    run_command(lambda: kernelmesh)
