"""The life of a run: whatever ends it, what was measured is kept and handed to the caller."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from fleetsearch.fleet.connect import Connection
from fleetsearch.measuring.bench import Bench
from fleetsearch.records.errors import Interrupted, RunError
from fleetsearch.records.progress import Watcher
from fleetsearch.records.shape import Shape
from fleetsearch.records.study import Stop

if TYPE_CHECKING:
    from fleetsearch.storage.studies import Storage


class Run(ExitStack):
    """The context of one command's run.

    Measure within `stoppable`. After that block, set `results` and store them. Leaving the context
    closes what it holds, and then raises whatever stopped the run, with `results` attached.
    """

    results: object = None
    stop: Interrupted | RunError | None = None

    def __init__(self, watcher: Watcher | None = None) -> None:
        super().__init__()
        self.watcher = watcher or Watcher()

    def open_storage(self, url: str) -> "Storage":
        from fleetsearch.storage.studies import Storage  # commands that store nothing skip its load

        return self.enter_context(Storage(url, note=self.watcher.note))

    def connect(
        self,
        connection: Connection,
        shapes: Sequence[Shape] | None = None,
        peak_tflops: float | None = None,
    ) -> Bench:
        """Open the fleet. From here on, a signal waits for the dispatcher's next step."""
        fleet = self.enter_context(connection.open(self.watcher, shapes))

        self.bench = Bench(fleet, peak_tflops)
        return self.bench

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            self.stop = self.stop or Interrupted(None)
        except RunError as error:
            self.stop = self.stop or error

    def fail(self, problem: str) -> None:
        """End with status 1. An earlier stop, or the loss of every device, is the truer cause."""
        if not self.stop and not self.bench.fleet.in_service():
            with self.stoppable():
                raise self.bench.fleet.no_device()
        self.stop = self.stop or RunError(problem)

    @property
    def stop_reason(self) -> str:
        return Stop.COMPLETE if self.stop is None else str(self.stop) or Stop.INTERRUPTED

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        with self.stoppable():
            super().__exit__(kind, error, traceback)
            if error:
                raise error
        if self.stop:
            self.stop.results = self.results
            raise self.stop from None
