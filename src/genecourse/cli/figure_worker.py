"""Draw the figures in a subprocess, which imports matplotlib while the main process clusters.

The subprocess is only an optimisation. If it fails to start or to draw, the main process draws the
figures, and any error is reported as usual.
"""

import gc
import io
import json
import os
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genecourse.errors import GenecourseWarning
from genecourse.runtime.resources import get_thread_count

if TYPE_CHECKING:
    from genecourse.results.result import Result


class FigureWorker:
    """Calls `save_figures` once, in a subprocess if `run_process` has started one."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    @contextmanager
    def run_process(self, threads: int | None = None) -> Iterator[None]:
        """Run the subprocess during the block, unless only one thread is allowed."""
        if (threads or get_thread_count()) > 1:
            with suppress(OSError):
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                )
        try:
            yield
        finally:
            self._stop_process()

    @contextmanager
    def save_figures_concurrently(
        self, result: Result, result_directory: Path, figures_directory: Path, **options: Any
    ) -> Iterator[None]:
        """Write the figures to `figures_directory` while the block runs, or else when it ends.

        The subprocess loads `result` from `result_directory`. `options` go to `save_figures`.
        """
        try:
            self._send_request([str(result_directory), str(figures_directory), options])
            yield
            warning_messages = self._receive_warnings()
        finally:
            # After an error, it must not write to a temporary directory that is being deleted.
            self._stop_process()
        if warning_messages is None:
            from genecourse.plotting.saving import save_figures

            save_figures(result, figures_directory, **options)
        for message in warning_messages or ():
            warnings.warn(message, GenecourseWarning, stacklevel=1)

    def _send_request(self, request: list[Any]) -> None:
        if self._process and self._process.stdin:
            with suppress(OSError), self._process.stdin as pipe:
                pipe.write(json.dumps(request).encode())

    def _receive_warnings(self) -> list[str] | None:
        """Wait for the subprocess, and return its warnings, or None if it is absent or failed."""
        if self._process and self._process.stdout:
            lines = self._process.stdout.readlines()
            if self._process.wait() == 0:
                return json.loads(lines[-1])
        return None

    def _stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.terminate()


def _serve_request() -> None:
    """Read one JSON request from stdin, save the figures, and print the warnings as JSON."""
    # Raising on SIGTERM, unlike the default action, releases the lock on matplotlib's font cache.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.disable()
    from genecourse.plotting.canvas import FixedLayoutFigure
    from genecourse.plotting.saving import save_figures

    warmup_figure = FixedLayoutFigure(1, 1)  # The first figure loads the fonts and the backend.
    warmup_figure.add_panel(0, 0, 1, 1).imshow([[0]])
    warmup_figure.savefig(io.BytesIO(), format="svg")

    result_directory, figures_directory, options = json.load(sys.stdin)
    with warnings.catch_warnings(record=True, action="default") as records:
        save_figures(result_directory, figures_directory, **options)
    messages = [str(record.message) for record in records if record.category is GenecourseWarning]
    print(json.dumps(messages), flush=True)
    os._exit(0)  # Interpreter shutdown would delay the main process.


if __name__ == "__main__":
    _serve_request()
