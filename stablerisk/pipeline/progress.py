"""Progress bars on standard error, one for each stage that runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn


@contextmanager
def progress_bars() -> Iterator[Callable[..., None]]:
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    bars = Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False)
    tasks: dict[str, TaskID] = {}
    last = [""]

    def show(stage: str, label: str, done: int = 0, total: int = 0) -> None:
        text = f"{stage}: {label}"
        if stage not in tasks:
            tasks[stage] = bars.add_task(text, total=None)
        if label == "done":
            bars.update(tasks[stage], description=text, completed=1, total=1)
            del tasks[stage]
        else:
            # Short of full, since a bar that has finished once stops its clock.
            bars.update(tasks[stage], description=text, completed=done, total=total + 1)
        # A log file gets a line for each step.
        if not console.is_terminal and text != last[0]:
            console.print(text)
        last[0] = text

    with bars:
        yield show
