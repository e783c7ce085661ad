"""Lays out a profile's events on named tracks, which the trace and the HTML page both draw."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .ledger import Ledger
from .results import Submission


class Track(NamedTuple):
    owner: str  # "host", or a device
    name: str
    number: int = 0  # tells apart threads that share a name


class Event(NamedTuple):
    start: float  # seconds from the start of the profile
    end: float
    category: str  # "encode", "submit", "wait", "compile", "queue", "kernel", "copy" or "replay"
    name: str
    submission: Submission | None = None


def timeline(ledger: Ledger) -> dict[Track, list[Event]]:
    """The host's tracks come first. On each, events are in order and do not overlap."""
    tracks: dict[Track, list[Event]] = defaultdict(list)
    for track, event in _events(ledger):
        tracks[track].append(event)
    order = sorted(tracks, key=lambda track: (track.owner != "host", track.owner, track.number, track.name))
    return {track: list(_one_after_another(tracks[track], ledger.began)) for track in order}


def _events(ledger: Ledger) -> Iterator[tuple[Track, Event]]:
    hosts = {
        thread: Track("host", name, number) for number, (thread, name) in enumerate(ledger.threads.items())
    }
    for category, spans in (("wait", ledger.waits), ("compile", ledger.compiles)):
        for name, thread, start, end in spans:
            yield (
                hosts[thread],
                Event(start, end, category, name if category == "wait" else f"compile: {name}"),
            )
    for each in ledger.submissions:
        moments = each._moments
        for stage, since, seconds in (
            ("encode", moments.encode, each.encode),
            ("submit", moments.submit, each.submit),
        ):
            if since and seconds:
                yield hosts[each._thread], Event(since, since + seconds, stage, f"{stage} {each.name}")
        if moments.queue and each.queue:
            queued = Event(moments.queue, moments.queue + each.queue, "queue", f"queued: {each.name}")
            yield Track(each.device, "next in queue", 2), queued
        if moments.gpu and moments.end:
            is_replay = each.kind == "replay"
            track = Track(each.device, "replays", 1) if is_replay else Track(each.device, "work")
            yield track, Event(moments.gpu, moments.end, _category(each.kind), each.name, each)
    for device, laps in ledger.laps:
        for which, start, end in zip(
            laps.which.tolist(), laps.starts.tolist(), laps.ends.tolist(), strict=True
        ):
            work = laps.works[which]
            yield Track(device, "work"), Event(start, end, _category(work.kind), work.name)


def _category(kind: str) -> str:
    return {"call": "kernel", "replay": "replay"}.get(kind, "copy")


def _one_after_another(events: list[Event], origin: float) -> Iterator[Event]:
    """Viewers drop events that overlap in part, as those in a queue do, or others by the clocks' error."""
    reached = 0.0
    for event in sorted(events, key=lambda event: (event.end, event.start)):
        start = max(event.start - origin, reached)
        reached = max(event.end - origin, start)
        yield event._replace(start=start, end=reached)
