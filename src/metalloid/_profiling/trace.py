"""Writes a profile in the Trace Event Format, which Perfetto and Chrome open."""

import json
from typing import Any

from .summary import STAGES, Summary
from .timeline import Event, timeline
from .units import printable


def trace(summary: Summary) -> str:
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    tracks = timeline(summary.ledger)
    for track in tracks:
        if track.owner not in processes:
            process = processes[track.owner] = len(processes) + 1
            name = "host" if track.owner == "host" else f"device {track.owner}"
            events.append({"ph": "M", "name": "process_name", "pid": process, "args": {"name": name}})
    # A thread that had a process's number would be taken for that process.
    for thread, (track, on_track) in enumerate(tracks.items(), len(processes) + 1):
        name = printable(track.name) or "unnamed thread"  # Perfetto counts an empty name as an error
        place = {"pid": processes[track.owner], "tid": thread}
        events.append({"ph": "M", "name": "thread_name", **place, "args": {"name": name}})
        events += ({**place, **_slice(event)} for event in on_track)
    facts = {
        "verdict": str(summary.verdict),
        "clock_error_seconds": summary.clock_error,
        "omitted_events": summary.ledger.omitted,
    }
    # Perfetto refuses the pairs of escapes that stand for a character beyond U+FFFF, such as an emoji.
    return json.dumps({"traceEvents": events, "otherData": facts}, separators=(",", ":"), ensure_ascii=False)


def _slice(event: Event) -> dict[str, Any]:
    start, end = round(event.start * 1e9), round(event.end * 1e9)  # so that neighbours still do not overlap
    found = {
        "ph": "X",
        "name": printable(event.name),
        "cat": event.category,
        "ts": start / 1000,
        "dur": (end - start) / 1000,
    }
    if event.submission:
        times = {stage: getattr(event.submission, stage) for stage in STAGES}
        found["args"] = {
            f"{stage}_us": round(value * 1e6, 3) for stage, value in times.items() if value is not None
        }
    return found
