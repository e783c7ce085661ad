"""Words the warnings about what gives the expected result here, but is not promised by Metal."""

from __future__ import annotations

from .records import Event, Mistake
from .wording import VERBS, Wording, name_of, plural

_LAYER_USES = (  # as in include/texture/watched.h
    ("reads", "gives zeros"),
    ("writes", "drops the write"),
    ("samples", "takes the last layer"),
)


class BrokenPromises(Wording):
    def report_all(self) -> None:
        wordings = {
            Mistake.WAITING_FOR_GROUP: self._waiting,
            Mistake.ALIASED: self._aliased,
            Mistake.PAST_LAST_LAYER: self._past_last_layer,
        }
        for event in self.run.events:
            if event.mistake in wordings:
                wordings[event.mistake](event)

    def _waiting(self, event: Event) -> None:
        subject = self.run.subjects[event.object]
        if event.detail:
            writer = f"which {self.group(event.other_group)} writes at {self.line(event.last_barrier)}. "
            writer += "Here that group had already ended"
        elif self.run.totals.is_stopped:
            writer = "which only a later group could write. Here none starts before this one ends"
        else:
            return
        message = (
            f"{self.who(event)} of {self.group(event.group)} waits in a loop for "
            f"{self.element(subject, event.offset)}, {writer}. Metal does not promise that one group runs while "
            "another waits, and such loops are reported to freeze Macs.\n"
            "Use a dispatch for each step, or let the last group to take a ticket do the rest. In place of a "
            "lock, use atomic updates or a compare-and-swap loop."
        )
        self.report("forward-progress", event.place, message, subject.root.name, event.count)

    def _aliased(self, event: Event) -> None:
        subject, other = self.run.subjects[event.object], self.run.subjects[event.target]
        written = self.element(other, subject.record.base + event.offset - other.record.base)
        message = (
            f"{name_of(other)} and {name_of(subject)} are the same memory. {self.who(event)} writes {written} at "
            f"{self.line(event.detail)}, and then {VERBS[event.kind]} those bytes as "
            f"{self.element(subject, event.offset)}. MSL says that arguments do not alias, so Apple's compiler may "
            "swap the two. Here they stay in order.\n"
            f"Pass a separate {'texture' if subject.image else 'array'} for each, or read all that the thread "
            "needs before it writes."
        )
        names = frozenset((subject.root.name, other.root.name))
        self.report("aliased-arguments", event.place, message, names, event.count)

    def _past_last_layer(self, event: Event) -> None:
        name = name_of(self.run.subjects[event.object]) if event.object >= 0 else "a texture"
        verb, effect = _LAYER_USES[event.detail]
        layer = event.offset - 2**32 * (event.offset >= 2**31)
        message = (
            f"{self.who(event)} {verb} layer {layer} of {name}, which has only {plural(event.size, 'layer')}. "
            f"Metalloid {effect}.\n"
            "Guard the layer with get_array_size(), or give the texture more layers."
        )
        self.report("out-of-bounds", event.place, message, name, event.count, is_harmless=True)
