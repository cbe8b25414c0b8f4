"""A progress bar that appears only once a run has proved long."""

import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from symprop.errors import printable

T = TypeVar("T")

QUIET_SECONDS = 2.0


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield the items. The bar goes to standard error, if that is a terminal or a notebook."""
    started, remaining, done = time.monotonic(), iter(items), 0
    for item in remaining:
        yield item
        done += 1
        if time.monotonic() - started > QUIET_SECONDS:
            break
    else:
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(
        console=console,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not (console.is_terminal or console.is_jupyter),
    ) as progress:
        task = progress.add_task(escape(printable(description)), total=total, completed=done)
        for item in remaining:
            yield item
            progress.advance(task)
