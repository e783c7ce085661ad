"""Collects what one profile sees, in bounded memory: totals cover everything, and single events are kept to a limit."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from metalloid._backends.base import Replay
from metalloid._backends.timing import Laps, Stopwatch, Work

from .records import Record, Span, between, device_seconds
from .results import Moments, Submission
from .tally import Tally

if TYPE_CHECKING:
    from .queue import ProfiledQueue

MAX_EVENTS = 100_000  # of each sort: submissions, launches in replays, waits and compiles
MAX_GRAPHS = 32  # that are explained
_MAX_PENDING = 4096
_KEPT_PENDING = 256  # since a wait may yet be for one of the latest
_SMALL_READ_BYTES = 64 << 10  # takes less time than its round trip


class Ledger:
    def __init__(self) -> None:
        self.began = self.ended = 0.0
        self.overhead = self.clock_error = 0.0
        self.is_closed = False
        self.submissions: list[Submission] = []
        self.laps: list[tuple[str, Laps]] = []  # each with its device
        self.waits: list[Span] = []
        self.compiles: list[Span] = []
        self.omitted = 0
        self.graphs: Counter[str] = Counter()  # the runs of each, by its explanation
        self._explained: WeakKeyDictionary[Replay, str] = WeakKeyDictionary()
        self.threads: dict[int, str] = {}
        self.stopwatches: dict[str, Stopwatch] = {}
        self.tallies: dict[tuple[str, str, str], Tally] = {}  # by device, kind and name
        self.counts: Counter[str] = Counter()  # of each kind of submission, waits and compiles
        self.stages: dict[str, float] = defaultdict(float)  # the totals of encode, submit and so on
        self.causes: dict[str, float] = defaultdict(float)  # see `_blame`
        self._lock = threading.Lock()
        self._pending: list[Record] = []
        self._lap_count = 0
        self._idle_since: dict[str, float] = {}

    def add_record(self, record: Record) -> None:
        with self._lock:
            if self.is_closed:
                return
            self._note_thread(record.thread)
            self._pending.append(record)
            if len(self._pending) < _MAX_PENDING:
                return
            batch, self._pending = self._pending[:-_KEPT_PENDING], self._pending[-_KEPT_PENDING:]
        self._settle(batch)

    def add_graph(self, replay: Replay, explain: Callable[[], str]) -> None:
        """It is explained at its first run, since keeping it until the end would keep its arrays."""
        if replay not in self._explained:
            self._explained[replay] = explain() if len(self.graphs) < MAX_GRAPHS else ""
        with self._lock:
            self.graphs[self._explained[replay]] += 1

    def add_wait(self, span: Span) -> None:
        self._add_span("wait", self.waits, span)

    def add_compile(self, span: Span) -> None:
        self._add_span("compile", self.compiles, span)

    def _add_span(self, kind: str, spans: list[Span], span: Span) -> None:
        with self._lock:
            if not self.is_closed:
                self._note_thread(span.thread)
                self.counts[kind] += 1
                self.stages[kind] += span.end - span.start
                if len(spans) < MAX_EVENTS:
                    spans.append(span)
                else:
                    self.omitted += 1

    def _note_thread(self, thread: int) -> None:
        if thread not in self.threads:
            self.threads[thread] = threading.current_thread().name

    def add_laps(self, device: ProfiledQueue, laps: Laps) -> None:
        seconds = laps.seconds
        counts, totals = np.bincount(laps.which).tolist(), np.bincount(laps.which, seconds).tolist()
        with self._lock:
            if self.is_closed:
                return
            numbers: dict[Tally, int] = {}
            owners = []
            for work, count, total in zip(laps.works, counts, totals, strict=False):
                if count:
                    tally = self._tally(device, work)
                    tally.add(work, count, total)
                    tally.replayed_seconds += total
                owners.append(numbers.setdefault(tally, len(numbers)) if count else -1)
            if len(numbers) == 1:
                tally.sample.add(seconds)
            else:
                owner_of_lap = np.array(owners)[laps.which]
                for tally, number in numbers.items():
                    tally.sample.add(seconds[owner_of_lap == number])
            kept = min(len(seconds), MAX_EVENTS - self._lap_count)
            self._lap_count += kept
            self.omitted += len(seconds) - kept
            if kept:
                first = Laps(
                    laps.works, laps.which[:kept], laps.starts[:kept], laps.ends[:kept], seconds[:kept]
                )
                self.laps.append((device.name, first))

    def add_untimed(self, device: ProfiledQueue, launches: Sequence[tuple[Work, int]]) -> None:
        with self._lock:
            for work, count in () if self.is_closed else launches:
                self._tally(device, work).add(work, count, None)

    def _tally(self, device: ProfiledQueue, work: Work) -> Tally:
        key = device.name, work.kind, work.name
        if key not in self.tallies:
            self.tallies[key] = Tally(device.backend, work)
        return self.tallies[key]

    def close(self) -> None:
        """Waits for the work that it has seen."""
        with self._lock:
            batch, self._pending = self._pending, []
        self.ended = perf_counter()
        try:
            self._settle(batch)
        finally:
            self.is_closed = True
            self.ended = max([self.ended, *self._idle_since.values()])

    def abandon(self) -> None:
        self._lock, self._pending, self.is_closed = threading.Lock(), [], True

    def _settle(self, batch: Sequence[Record]) -> None:
        for device in {record.device for record in batch}:
            self.stopwatches[device.name] = device.stopwatch
            device.stopwatch.collect()
            self.clock_error = max(self.clock_error, device.stopwatch.clock_error)
        with self._lock:
            seconds: dict[Tally, list[float]] = defaultdict(list)
            for record in batch:
                submission = self._submission(record)
                self._count(submission)
                self._blame(record, submission)
                if record.work.kind != "replay":
                    tally = self._tally(record.device, record.work)
                    tally.add(record.work, 1, submission.gpu)
                    seconds[tally] += () if submission.gpu is None else (submission.gpu,)
            for tally, values in seconds.items():
                tally.sample.add(np.array(values))

    def _submission(self, record: Record) -> Submission:
        first, last = record.readings[0], record.readings[-1]
        sending = first.sending or first.encoded
        self.overhead += (between(first.encoded, sending) or 0.0) + sum(
            each.own_seconds for each in record.readings
        )
        # The device may start before the call that hands it the work returns.
        submitted = first.submitted and min(first.submitted, first.start or first.submitted)
        parts = [device_seconds(each) for each in record.readings]
        gpu = None if None in parts else sum(filter(None, parts), 0.0)
        done = woken = None
        if record.waited and last.end:
            wait, newest = record.waited
            woken = wait.end
            done = max(wait.start, last.end, newest.end if newest.end and newest.end <= woken else 0.0)
        return Submission(
            record.work.kind,
            record.work.name,
            record.device.name,
            between(record.began, first.encoded),
            between(sending, submitted),
            between(submitted, first.start),
            gpu,
            between(done, woken),
            record.device.stopwatch.clock_error,
            record.thread,
            Moments(record.began, sending, submitted, first.start, last.end, done),
        )

    def _count(self, submission: Submission) -> None:
        self.counts[submission.kind] += 1
        for stage in ("encode", "submit", "queue", "gpu", "wake"):
            if (seconds := getattr(submission, stage)) is not None:
                self.stages[stage] += seconds
        if len(self.submissions) < MAX_EVENTS:
            self.submissions.append(submission)
        else:
            self.omitted += 1

    def _blame(self, record: Record, submission: Submission) -> None:
        """Host time counts only where the device stood idle for it: the rest was hidden behind other work."""
        moments, kind, causes = submission._moments, submission.kind, self.causes
        idle_since = self._idle_since.get(submission.device, 0.0)
        host = (submission.encode or 0.0) + (submission.submit or 0.0)
        queue = 0.0
        if moments.gpu and moments.end:
            idle = max(moments.gpu - idle_since, 0.0)
            host = min(host, idle)
            queue = min(submission.queue or 0.0, idle - host)
            self._idle_since[submission.device] = max(idle_since, moments.end)
        gpu, wake = submission.gpu or 0.0, submission.wake or 0.0
        fixed = 0.0 if kind == "replay" else min(gpu, record.device.stopwatch.floor)

        if kind == "read" and (record.work.nbytes or 0) <= _SMALL_READ_BYTES:
            causes["waiting"] += host + queue + gpu + wake
            return
        if kind in ("read", "write"):
            causes["copies"] += host + gpu + wake
            return
        if record.waited:
            causes["waiting"] += host + queue + fixed + wake
        else:
            causes["replay dispatch" if kind == "replay" else "dispatch"] += max(host, fixed)  # they overlap
        if kind != "replay":
            causes["kernels" if kind == "call" else "copies"] += gpu - fixed
        elif not record.device.stopwatch.times_laps:
            causes["unsplit replays"] += gpu
