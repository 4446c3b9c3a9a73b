"""Decides what is read: each capture once, however it was copied, compressed or extended.

Reading goes in rounds, nearly always one. A file waits for the next round while another with the
same beginning is being read, and is read again in one piece if its pieces did not fit together.
Files that prove to share packets are read once more, so that each packet is counted once.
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
from flowdrift.capture.files import CaptureFile, list_files
from flowdrift.capture.heads import Head, digest_text, read_head
from flowdrift.capture.metering import Metering, RunTasks
from flowdrift.capture.overlaps import Reading, rank_overlaps, times_to_search
from flowdrift.capture.pieces import Piece, Ranking, Report, split, task_size
from flowdrift.errors import InputError
from flowdrift.settings.capture import Source

_REMOTE_LOOKS_AT_ONCE = 32
_NO_CAPTURE = "it is not pcap or pcapng, plain or in gzip, zstd, lz4, xz or bzip2"

Heads = dict[CaptureFile, Head | OSError]
CapturesBetween = Callable[[datetime, datetime], Iterable[Capture]]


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


class Intake(Metering):
    """`known` are the captures of earlier runs that these files may repeat or continue.

    `stored_between` gives those with packets in a stretch of time, which they may overlap.
    A file modified after `unsettled_after` is left for later if it is unfinished or growing.
    """

    def __init__(
        self,
        heads: Heads,
        known: Iterable[Capture] = (),
        unsettled_after: datetime | None = None,
        stored_between: CapturesBetween = lambda *_: (),
    ) -> None:
        super().__init__()
        self.waiting: list[CaptureFile] = []

        self._unsettled_after, self._stored_between = unsettled_after, stored_between
        self._readings: dict[str, Reading] = {}
        self._standing: dict[int, tuple[str, int]] = {}
        """By the number of each piece that was accepted, its capture and its packets."""
        self._by_id: dict[str, Capture] = {}
        self._by_beginning: dict[tuple[str, int], list[Capture]] = defaultdict(list)
        self._jobs: list[_Job] = []
        for capture in known:
            self._remember(capture)
        for file, head in heads.items():
            self._admit(file, head)

    @property
    def unread(self) -> list[CaptureFile]:
        return [job.file for job in self._jobs]

    def read(self, run_tasks: RunTasks, cores: int, task_bytes: int = 0) -> None:
        """Have all that is new metered."""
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
            reports = self._run(run_tasks, (piece for own in pieces for piece in own), size)
            for job, own in zip(jobs, pieces, strict=True):
                own_reports = [reports[piece.number] for piece in own]
                if self._accept(job, own_reports) or not own[0].is_revocable:
                    self._keep(job.file.sensor, own_reports)
                else:
                    self.revoked.update(piece.number for piece in own)
        if rankings := self._rank_overlaps(run_tasks):
            self._read_again(run_tasks, rankings)

    def _rank_overlaps(self, run_tasks: RunTasks) -> dict[str, Ranking]:
        new = [r for r in self._readings.values() if r.capture["packets_in_flows"]]
        if not new:
            return {}
        first = min(reading.capture["first_packet"] for reading in new)
        last = max(reading.capture["last_packet"] for reading in new)
        counted = [Reading(c) for c in self._stored_between(first, last) if c["packets_in_flows"]]
        self._search(run_tasks, times_to_search(counted, new))
        return rank_overlaps(counted, new, rank=0)

    def _search(
        self, run_tasks: RunTasks, wanted: Iterable[tuple[Capture, tuple[int, ...]]]
    ) -> None:
        """Add to each capture's marks its packets of these times, if its file is still there."""
        pieces = []
        for capture, times in wanted:
            files = list_files([Source(path=capture["path"], sensor=capture["sensor"])])
            for file, head in read_heads(files).items():
                if isinstance(head, Head) and list(head.digests[:1]) == capture["head_digests"][:1]:
                    pieces.append(
                        (self._numbered(Piece(file, head, searched_times=times)), capture)
                    )
        reports = self._run(run_tasks, (piece for piece, _ in pieces), 0) if pieces else {}
        for piece, capture in pieces:
            for column, found in zip(
                ("packet_marks", "mark_times"), reports[piece.number].marks.T[1:], strict=True
            ):
                capture[column] = [*(capture[column] or ()), *found.tolist()]

    def _read_again(self, run_tasks: RunTasks, rankings: dict[str, Ranking]) -> None:
        """Whole tasks, since the parts of neighbouring files share their parcels."""
        tasks: list[list[Piece]] = []
        packets = {}
        for task in self._tasks:
            own = [(p, *self._standing[p.number]) for p in task if p.number in self._standing]
            if any(capture_id in rankings for _, capture_id, _ in own):
                self.revoked.update(piece.number for piece in task)
                tasks.append([])
                for piece, capture_id, count in own:
                    ranking = rankings.get(capture_id, Ranking())
                    tasks[-1].append(again := self._numbered(replace(piece, ranking=ranking)))
                    packets[again.number] = count, piece.file.path
        for report in run_tasks(tasks):
            count, path = packets[report.piece]
            if report.packets != count:
                raise InputError(f"{path} changed while it was read. Run the command again.")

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

    def _is_known(self, head: Head) -> bool:
        """A sound copy has the size and the ends of a capture that is damaged in its middle."""
        known = self._by_id.get(head.capture_id)
        return known is not None and not (known["state"] == DAMAGED and known["damaged_bytes"])

    def _admit(self, file: CaptureFile, head: Head | OSError) -> None:
        if isinstance(head, OSError):
            problem = f"it could not be read ({head.strerror or head})"
            self._record(file, refusal(file, None, problem), is_final=False)
        elif self._is_known(head):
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
            if self._is_known(job.head):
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

    def _accept(self, job: _Job, reports: list[Report]) -> bool:
        """Settle a file from the reports on its pieces, and say whether their parts stand."""
        file, known = job.file, job.begins_like
        if not pieces_fit(reports):
            self._jobs.append(replace(job, may_split=False))
            return False
        if known and _differs(reports[0], known):
            self._jobs.append(replace(job, unlike=[*job.unlike, known]))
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
        if capture["capture_id"] in self._by_id and not is_unreadable:
            capture["capture_id"] = digest_text(
                job.head.capture_id.encode(), b"%d" % capture["packets_digest"]
            )
        capture_id, continues = capture["capture_id"], []
        if known:
            earlier = self._readings.get(known["capture_id"], Reading(known))
            continues = [known["capture_id"], *earlier.continues]
        for older in [*([known] if known else []), *(c for c in job.unlike if _mends(capture, c))]:
            self._supersede(older, capture_id)
        repeats = [other["capture_id"] for other in job.unlike]
        self._readings[capture_id] = Reading(capture, repeats, continues)
        self._standing |= {report.piece: (capture_id, report.packets) for report in reports}
        self._record(file, capture, is_final=not is_unreadable)
        self.new_packets += sum(report.outcomes["in_flows"] for report in reports)
        return True

    def _supersede(self, known: Capture, new_id: str) -> None:
        old_id = known["capture_id"]
        self._by_beginning[known["sensor"], known["head_digests"][0]].remove(known)
        self.captures.pop(old_id, None)
        self.superseded.add(old_id)
        self.seen.update({file: new_id for file, held in self.seen.items() if held == old_id})


def _differs(report: Report, known: Capture) -> bool:
    """A shorter file cannot be checked by its digest, and may hold what damage took."""
    is_unchecked = 0 < report.packets < known["packets"] and not report.is_unreadable
    return report.differs_from_known or (is_unchecked and bool(known["damage_times"]))


def _mends(capture: Capture, other: Capture) -> bool:
    """Whether this is a sound copy of a damaged capture that begins alike."""
    is_sound = bool(other["problem"]) and not capture["problem"]
    return is_sound and capture["packets"] >= other["packets"]
