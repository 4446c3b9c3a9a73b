"""Decides what is read: each capture once, however it was copied, compressed or extended.

Reading goes in rounds, nearly always one. A file waits for the next round while another with the
same beginning is being read, and is read again in one piece if its pieces did not fit together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from datetime import datetime

from flowdrift.capture.accounts import (
    DAMAGED,
    Capture,
    account_for,
    pieces_fit,
    refusal,
)
from flowdrift.capture.files import CaptureFile
from flowdrift.capture.heads import Head, read_head
from flowdrift.capture.pieces import Piece, Report, Task, bundle, split, task_size

_REMOTE_LOOKS_AT_ONCE = 32
_NO_CAPTURE = "it is not pcap or pcapng, plain or in gzip, zstd, lz4, xz or bzip2"

Heads = dict[CaptureFile, Head | OSError]


def read_heads(files: Sequence[CaptureFile]) -> Heads:
    def look(file: CaptureFile) -> Head | OSError:
        try:
            return read_head(file)
        except OSError as error:
            return error

    if all(file.location.is_local for file in files):
        return {file: look(file) for file in files}
    with ThreadPoolExecutor(_REMOTE_LOOKS_AT_ONCE) as pool:
        return dict(zip(files, pool.map(look, files), strict=True))


@dataclass
class _Job:
    file: CaptureFile
    head: Head
    may_split: bool = True
    begins_like: Capture | None = None
    unlike: list[Capture] = field(default_factory=list)


class Intake:
    """`known` are the captures of earlier runs that these files may repeat or continue.

    A file modified after `unsettled_after` is left for later if it is unfinished or growing.
    """

    def __init__(
        self, heads: Heads, known: Iterable[Capture] = (), unsettled_after: datetime | None = None
    ) -> None:
        self.captures: dict[str, Capture] = {}
        """New rows of `captures`, by id."""
        self.superseded: set[str] = set()
        """Ids of rows that no longer hold, such as those of captures that have grown."""
        self.seen: dict[CaptureFile, str | None] = {}
        """Files that need no further look, and the capture that each holds."""
        self.waiting: list[CaptureFile] = []
        self.revoked: set[int] = set()
        """Pieces whose parts must be thrown away."""
        self.spans: dict[str, list[tuple[int, int]]] = defaultdict(list)
        self.new_packets = 0

        self._unsettled_after = unsettled_after
        self._by_id: dict[str, Capture] = {}
        self._by_beginning: dict[tuple[str, int], list[Capture]] = defaultdict(list)
        self._pieces = 0
        self._jobs: list[_Job] = []
        for capture in known:
            self._remember(capture)
        for file, head in heads.items():
            self._admit(file, head)

    @property
    def unread(self) -> list[CaptureFile]:
        return [job.file for job in self._jobs]

    def read(
        self, run_tasks: Callable[[list[Task]], Iterable[Report]], cores: int, task_bytes: int = 0
    ) -> None:
        """Have all that is new metered by `run_tasks`, which keeps the parcels."""
        while jobs := self._next_round():
            wholes = [self._whole_piece(job) for job in jobs]
            size = task_bytes or task_size(wholes, cores)
            pieces = [
                [
                    self._numbered(piece)
                    for piece in (split(whole, size) if job.may_split else [whole])
                ]
                for job, whole in zip(jobs, wholes, strict=True)
            ]
            tasks = list(bundle((piece for own in pieces for piece in own), size))
            reports = {report.piece: report for report in run_tasks(tasks)}
            for job, own in zip(jobs, pieces, strict=True):
                own_reports = [reports[piece.number] for piece in own]
                if self._accept(job, own_reports) or not own[0].is_revocable:
                    self.spans[job.file.sensor] += [s for r in own_reports for s in r.spans]
                else:
                    self.revoked.update(piece.number for piece in own)

    def _remember(self, capture: Capture) -> None:
        self._by_id[capture["capture_id"]] = capture
        if capture["head_digests"] and capture["packets"]:
            self._by_beginning[capture["sensor"], capture["head_digests"][0]].append(capture)

    def _record(self, file: CaptureFile, capture: Capture, is_final: bool = True) -> None:
        self.captures[capture["capture_id"]] = capture
        self._remember(capture)
        if is_final:
            self.seen[file] = capture["capture_id"]

    def _is_unsettled(self, file: CaptureFile) -> bool:
        after = self._unsettled_after
        return after is not None and file.modified is not None and file.modified > after

    def _admit(self, file: CaptureFile, head: Head | OSError) -> None:
        if isinstance(head, OSError):
            problem = f"it could not be read ({head.strerror or head})"
            self._record(file, refusal(file, None, problem), is_final=False)
        elif head.capture_id in self._by_id:
            self.seen[file] = head.capture_id
        elif self._is_unsettled(file) and not head.digests and file.must_be_capture:
            self.waiting.append(file)
        elif head.format:
            self._jobs.append(_Job(file, head))
        elif not file.must_be_capture:
            self.seen[file] = None
        elif head.is_blank:
            self._record(file, account_for(file, head, []))
        else:
            self._record(file, refusal(file, head, head.problem or _NO_CAPTURE))

    def _next_round(self) -> list[_Job]:
        """Of files that begin alike, the largest plain one goes first: it is likely the fullest."""
        alike: dict[object, list[_Job]] = defaultdict(list)
        for job in self._jobs:
            if job.head.capture_id in self._by_id:
                self.seen[job.file] = job.head.capture_id
            else:
                alike[job.file.sensor, job.head.digests[:1] or job.head.capture_id].append(job)
        for jobs in alike.values():
            jobs.sort(key=lambda job: (job.head.is_compressed, -job.file.size))
        self._jobs = [job for jobs in alike.values() for job in jobs[1:]]
        return [jobs[0] for jobs in alike.values()]

    def _whole_piece(self, job: _Job) -> Piece:
        digests = job.head.digests
        alike = [
            capture
            for capture in (self._by_beginning[job.file.sensor, digests[0]] if digests else [])
            if all(a == b for a, b in zip(digests, capture["head_digests"], strict=False))
            and capture not in job.unlike
        ]
        known = job.begins_like = max(alike, key=lambda capture: capture["packets"], default=None)
        return Piece(
            job.file,
            job.head,
            known_packets=known["packets"] if known else 0,
            known_digest=known["packets_digest"] if known else 0,
            is_revocable=self._is_unsettled(job.file),
        )

    def _numbered(self, piece: Piece) -> Piece:
        self._pieces += 1
        return replace(piece, number=self._pieces)

    def _accept(self, job: _Job, reports: list[Report]) -> bool:
        """Settle a file from the reports on its pieces, and say whether their parts stand."""
        file, known = job.file, job.begins_like
        if not pieces_fit(reports):
            self._jobs.append(replace(job, may_split=False))
            return False
        if known and reports[0].differs_from_known:
            self._handle_variant(job, known)
            return False
        if self._is_unsettled(file) and (reports[-1].is_unfinished or file.has_grown()):
            self.waiting.append(file)
            return False
        is_unreadable = any(report.is_unreadable for report in reports)
        if known and reports[0].packets <= known["packets"]:
            if not is_unreadable:
                self.seen[file] = known["capture_id"]
            elif known["path"] != file.path or not known["problem"]:
                self._record(file, refusal(file, None, reports[0].problems[-1]), is_final=False)
            return False
        capture = account_for(file, job.head, reports, known)
        if known:
            self._supersede(known, capture["capture_id"])
        elif job.unlike and not capture["problem"]:
            shared = f"it begins like {job.unlike[0]['path']}, whose first packets now count twice"
            capture |= {"state": DAMAGED, "problem": shared}
        self._record(file, capture, is_final=not is_unreadable)
        self.new_packets += sum(report.outcomes["in_flows"] for report in reports)
        return True

    def _handle_variant(self, job: _Job, known: Capture) -> None:
        """A file that begins like a known capture, and then holds other packets."""
        if known["state"] == DAMAGED:
            problem = (
                f"a damaged copy, {known['path']}, has been read, and their packets would count "
                "twice. To use this one, ingest it into a new warehouse"
            )
            self._record(job.file, refusal(job.file, job.head, problem))
        else:
            self._jobs.append(replace(job, unlike=[*job.unlike, known]))

    def _supersede(self, known: Capture, new_id: str) -> None:
        old_id = known["capture_id"]
        self._by_beginning[known["sensor"], known["head_digests"][0]].remove(known)
        self.captures.pop(old_id, None)
        self.superseded.add(old_id)
        self.seen.update({file: new_id for file, held in self.seen.items() if held == old_id})
