"""Progress bars."""

from rich.progress import BarColumn, Progress, ProgressColumn, TextColumn, TimeElapsedColumn

from opverify.pipeline.report.terminal import new_console


def progress_bars(figure: ProgressColumn) -> Progress:
    console = new_console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), figure, TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
