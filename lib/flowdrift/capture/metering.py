"""Has pieces of files metered, and keeps what the stitching needs to know of them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from flowdrift.capture.accounts import Capture
from flowdrift.capture.files import CaptureFile
from flowdrift.capture.pieces import Piece, Report, Span, Task, bundle

RunTasks = Callable[[list[Task]], Iterable[Report]]
"""Meters the pieces, keeps their parcels, and returns their reports."""


class Metering(ABC):
    is_again = False
    """Whether these captures have been stored before."""

    def __init__(self) -> None:
        self.captures: dict[str, Capture] = {}
        """New rows of `captures`, by id."""
        self.superseded: set[str] = set()
        """Ids of rows that no longer hold, such as those of captures that have grown."""
        self.seen: dict[CaptureFile, str | None] = {}
        """Files that need no further look, and the capture that each holds."""
        self.revoked: set[int] = set()
        """Pieces whose parcels must be thrown away."""
        self.spans: dict[str, list[Span]] = defaultdict(list)
        self.new_packets = 0
        self.has_answers = False
        self._tasks: list[Task] = []
        self._pieces = 0

    @property
    @abstractmethod
    def unread(self) -> list[CaptureFile]: ...

    @abstractmethod
    def read(self, run_tasks: RunTasks, cores: int, task_bytes: int = 0) -> None: ...

    def _numbered(self, piece: Piece) -> Piece:
        self._pieces += 1
        return replace(piece, number=self._pieces)

    def _run(self, run_tasks: RunTasks, pieces: Iterable[Piece], size: int) -> dict[int, Report]:
        tasks = list(bundle(pieces, size))
        self._tasks += tasks
        return {report.piece: report for report in run_tasks(tasks)}

    def _keep(self, sensor: str, reports: Sequence[Report]) -> None:
        self.spans[sensor] += [span for report in reports for span in report.spans]
        self.has_answers |= any(report.has_answers for report in reports)
