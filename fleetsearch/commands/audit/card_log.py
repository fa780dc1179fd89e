"""What one card has shown so far, gathered into its record."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from statistics import fmean, geometric_mean
from typing import Any

from fleetsearch import __version__
from fleetsearch.commands.audit.timeline import Stretch, Thinned, Timeline
from fleetsearch.records.audit import CardAudit, ChangedOutput, Load, Output
from fleetsearch.records.device import Device
from fleetsearch.records.health import Health
from fleetsearch.records.results import Measurement, combine, typical
from fleetsearch.records.shape import Shape

MOST_ROUNDS = 64
MOST_DIGESTS = 16


class CardLog:
    """The evidence that one card has given so far, in bounded memory."""

    def __init__(self, device: Device, shape_count: int) -> None:
        self.device = device
        self.unfinished = ""  # why it does no more
        self.tests: dict[str, Any] = {}  # by their fields in CardAudit
        self.round_tflops: list[float] = []  # of the round under way, by shape
        self.round_gbs: float | None = None
        self._timeline = Timeline(shape_count)
        self._rounds = Thinned(MOST_ROUNDS, Stretch.then)
        # Evenly spaced ones, by whether the card was warm and by shape.
        self._samples: dict[tuple[bool, Shape], Thinned[Measurement]] = defaultdict(
            lambda: Thinned(MOST_ROUNDS, lambda first, _: first)
        )
        self._digests: dict[tuple[Shape, str], Counter[str]] = defaultdict(Counter)
        self._kernels: dict[str, None] = {}
        self._unchecked = False
        self._health = Health()

    def add_load(self, load: Load, ended_s: float, *, warm: bool) -> None:
        measured = load.measurement
        self._timeline.add(load, ended_s, warm=warm)
        self._samples[warm, measured.shape].add(measured)
        self._kernels[measured.kernel] = None
        self.add_health(measured.health or Health())
        if warm:
            self.round_tflops.append(measured.tflops)
        if not load.digests:
            self._unchecked = True
            return
        seen = self._digests[measured.shape, self._recipe(load)]
        for digest, count in load.digests.items():
            seen[digest if digest in seen or len(seen) < MOST_DIGESTS else "other"] += count

    def _recipe(self, load: Load) -> str:
        """All that decides a product's output bits. Only outputs of one recipe are compared."""
        facts = {"fleetsearch": __version__, "SMs": self.device.sm_count, "sets": load.sets}
        named = (f"{n} {value}" for n, value in sorted((facts | self.device.versions).items()))
        return ", ".join([load.measurement.backend, load.measurement.kernel, *named])

    def add_health(self, look: Health) -> None:
        def joined(name: str, join: Callable[[Any, Any], Any]) -> Any:
            known = [v for each in (self._health, look) if (v := getattr(each, name)) is not None]
            return reduce(join, known) if known else None

        self._health = Health(
            ecc_corrected=joined("ecc_corrected", operator.add),
            ecc_uncorrected=joined("ecc_uncorrected", operator.add),
            xids=joined("xids", lambda a, b: tuple(sorted({*a, *b}))),
            remap_pending=joined("remap_pending", max),
            remap_failed=joined("remap_failed", max),
            other_processes=joined("other_processes", max),
        )

    def end_round(self, start_s: float, end_s: float) -> None:
        tflops = geometric_mean(self.round_tflops)
        self._rounds.add(Stretch(start_s, end_s, 1.0, tflops, tflops, (self.round_gbs,)))
        self.round_tflops, self.round_gbs = [], None

    def measurements(self) -> list[Measurement]:
        """The warm card's rate on each shape."""
        return [combine(kept.items) for (warm, _), kept in self._samples.items() if warm]

    def record(self) -> CardAudit:
        """The card's record, which has no verdict yet."""
        rounds, timeline = self._rounds.items, self._timeline
        weights = [each.weight for each in rounds]
        copies = [gbs for each in rounds if (gbs := each.others[0])]
        copies = copies if len(copies) == len(rounds) else []
        throttling = timeline.throttling()
        warmest = max((warm for warm, _ in self._samples), default=False)
        samples = [kept.items for (warm, _), kept in self._samples.items() if warm == warmest]
        reading = typical([each.reading for items in samples for each in items])
        if throttling:
            reading = replace(reading, throttle=sum(each.bit for each in throttling))
        digests = self._digests.items()
        return CardAudit(
            self.device,
            "untested",
            tflops=fmean([each.tflops for each in rounds], weights) if rounds else None,
            bandwidth_gbs=fmean(copies, weights) if copies else None,
            answers_checked=bool(digests) and not self._unchecked,
            reading=reading,
            health=self._health,
            rounds_tflops=[each.tflops for each in rounds],
            rounds_gbs=copies,
            rounds_start_s=[round(each.start_s, 2) for each in rounds],
            outputs=[Output(*key, min(seen)) for key, seen in digests if len(seen) == 1],
            changed_outputs=[
                ChangedOutput(shape, seen.total() - max(seen.values()), seen.total())
                for (shape, _), seen in digests
                if len(seen) > 1
            ],
            outputs_compared=sum(seen.total() for _, seen in digests),
            timeline=timeline.series(),
            kernels=list(self._kernels),
            windows=timeline.windows,
            loaded_s=timeline.loaded_s,
            spells=timeline.slowdowns(),
            throttling=throttling,
            unfinished=self.unfinished,
            **self.tests,
        )
