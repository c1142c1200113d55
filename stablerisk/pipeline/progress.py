"""Progress bars on standard error, one for each stage that runs."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

_WAITING = "workspace"


class StageProgress:
    def __init__(self, bars: Progress) -> None:
        self._bars = bars
        self._tasks: dict[str, TaskID] = {}
        self._last_line = ""

    def __call__(self, stage: str, label: str, done: int = 0, total: int = 0) -> None:
        line = f"{stage}: {label}"
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(line, total=None)
        if label == "done":
            self._bars.update(self._tasks.pop(stage), description=line, completed=1, total=1)
        else:
            # Short of full, since a bar that has finished once stops its clock.
            self._bars.update(self._tasks[stage], description=line, completed=done, total=total + 1)
        # A log file gets a line for each step.
        if not self._bars.console.is_terminal and line != self._last_line:
            self._bars.console.print(line, soft_wrap=True)
        self._last_line = line

    def waiting_for(self, holder: str) -> None:
        self(_WAITING, f"waiting for {holder}")

    def stop_waiting(self) -> None:
        if _WAITING in self._tasks:
            self._bars.remove_task(self._tasks.pop(_WAITING))


@contextmanager
def progress_bars() -> Iterator[StageProgress]:
    console = Console(stderr=True, markup=False, highlight=False)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False) as bars:
        yield StageProgress(bars)
