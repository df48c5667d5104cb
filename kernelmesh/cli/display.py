"""Tables, sizes and progress bars, as the commands show them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1
) -> None:
    """The first `text_columns` are aligned left, and the rest are numbers."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        table.add_column(Text(heading), justify="left" if index < text_columns else "right")
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    # Output that goes to a file is never cut to a terminal's width.
    (console if console.is_terminal else Console(width=1000)).print(table)


@contextmanager
def progress_bar(total: float) -> Iterator[Callable[[float, str], None]]:
    """Yield a function that takes how much is done, and a caption. Shown only on a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda done, text: None
        return
    caption = TextColumn("{task.description}", markup=False)
    columns = BarColumn(20), TaskProgressColumn(), TimeRemainingColumn(), caption
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=total)
        yield lambda done, text: bar.update(task, completed=done, description=text)


def format_bytes(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count:.0f} B"
