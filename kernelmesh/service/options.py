"""Command-line options that the services and their clients share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from kernelmesh.errors import InputError
from kernelmesh.service.storage.retention import Retention
from kernelmesh.service.transports.address import DEFAULT_NODE, Address

Command = TypeVar("Command", bound=Callable[..., Any])


class AddressType(click.ParamType):  # type: ignore[type-arg]
    name = "HOST:PORT"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> Address:
        try:
            return Address.parse(str(value))
        except InputError as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        return rv.replace(",", " ").split()


def option(flag: str, *names: str, **attributes: Any) -> Callable[[Command], Command]:
    """An option that can also come from a variable: --log-level from KERNELMESH_LOG_LEVEL."""
    variable = "KERNELMESH_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(
        flag, *names, envvar=variable, show_envvar=True, show_default=True, **attributes
    )


def combine(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


_tls = option(
    "--tls",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="This device's directory from `kernelmesh enroll`. Needed off loopback.",
)

client_options = combine(
    option("--node", type=AddressType(), default=DEFAULT_NODE, help="The node to talk to."), _tls
)

service_options = combine(
    option(
        "--model",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="The fleet's model file, from `kernelmesh init`. The state keeps a copy, and a new "
        "node can get it from the fleet.",
    ),
    option(
        "--state",
        type=click.Path(file_okay=False, path_type=Path),
        required=True,
        help="Where to keep what has been learned. Made if missing.",
    ),
    option("--listen", type=AddressType(), default=DEFAULT_NODE, help="Serve gRPC here."),
    option("--metrics", type=AddressType(), help="Serve Prometheus metrics here, as plain HTTP."),
    _tls,
    option(
        "--heartbeat",
        type=click.FloatRange(0.1, 86400),
        default=600.0,
        metavar="SECONDS",
        help="Probe an idle link this often.",
    ),
    option("--log-level", type=click.Choice(["info", "warning", "error"]), default="info"),
    # Lets `demo` be sure that its nodes end with it, however it ends.
    option("--stop-with-stdin", is_flag=True, hidden=True),
)

retention_options = combine(
    *(
        option(f"--{name}", type=click.FloatRange(0, 1e9), default=default, help=meaning)
        for name, default, meaning in (
            ("archive-mb", Retention().archive_mb, "Keep the latest samples, up to this size."),
            ("archive-days", Retention().archive_days, "And for this long."),
            ("waiting-mb", Retention().waiting_mb, "Let samples wait for labels, up to this size."),
            ("waiting-days", Retention().waiting_days, "And for this long."),
        )
    )
)
