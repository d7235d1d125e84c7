"""Writing to the terminal, or to a pipe."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.text import Text

from onnxscript_ext.errors import Error
from onnxscript_ext.reports.text import printable

_UNLIMITED = 100_000  # Columns. In a pipe, a row stays on one line for grep.


def _console(*, stderr: bool = False) -> Console:
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNLIMITED
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def plain(text: object, style: str = "") -> Text:
    """Text that Rich and the terminal show as it is."""
    return Text(printable(text), style)


@contextlib.contextmanager
def _printing() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # The reader has seen enough, and Typer ends quietly.
        raise
    except OSError as error:
        with contextlib.suppress(OSError):
            sys.stdout.close()  # Else Python tries again as it exits.
        raise Error(f"cannot write to standard output: {error.strerror or error}") from None


def show(*parts: RenderableType) -> None:
    """Print for people."""
    console = _console()
    with _printing():
        for part in parts:
            console.print(part)


def emit(text: str) -> None:
    """Print for programs: in UTF-8 whatever the locale, and with nothing added."""
    with _printing():
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


def complain(kind: str, message: object) -> None:
    """Print an error or a warning."""
    text = "\n".join(map(printable, str(message).split("\n")))
    label = (f"{kind}:", "bold red" if kind == "error" else "bold yellow")
    _console(stderr=True).print(Text.assemble(label, " ", text), soft_wrap=True)


@contextlib.contextmanager
def working(task: str) -> Iterator[None]:
    """Show a spinner and the time taken, if someone is watching."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    console = _console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        progress.add_task(printable(task), total=None)
        yield
