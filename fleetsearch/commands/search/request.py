"""What a search was asked to do. Light to import, so that a usage error comes at once."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, cast, get_args

from fleetsearch.records.checks import OBJECTIVES, check_choice, check_positive
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import Layout
from fleetsearch.records.sizes import Sizes, parse_sizes, sizes_text

if TYPE_CHECKING:
    from fleetsearch.records.study import StudyInfo

MAX_SEED = 2**31 - 1
SAMPLERS = ("guided", "de", "tpe", "cmaes", "random", "grid")


@dataclass(frozen=True)
class SearchRequest:
    """The options of `search`. Where one is None, a continued study keeps its own."""

    axes: tuple[Sizes | None, ...]
    sampler: str | None = None
    objective: str | None = None
    seed: int = 0
    trials: int | None = None
    time: float | None = None
    confirm: bool = True
    peak: float | None = None
    bandwidth: float | None = None
    sm_count: int | None = None
    layout: Layout | None = None
    same_program: bool = False
    group: str = ""  # as in StudyInfo

    def __post_init__(self) -> None:
        check_choice("sampler", self.sampler, SAMPLERS)
        check_choice("objective", self.objective, OBJECTIVES)
        check_choice("layout", self.layout, get_args(Layout))
        check_positive(trials=self.trials, time=self.time, peak=self.peak)
        check_positive(bandwidth=self.bandwidth, sm_count=self.sm_count)
        if not 0 <= self.seed <= MAX_SEED:
            raise InputError(f"--seed must be from 0 to {MAX_SEED}")

    def completed(self, earlier: "StudyInfo | None") -> "SearchRequest":
        """Fill the gaps from the study that is being continued, then from the defaults."""
        stored = earlier.settings if earlier else {}
        request = replace(
            self,
            axes=tuple(
                axis or (parse_sizes(name, stored[name]) if name in stored else None)
                for name, axis in zip("mnk", self.axes, strict=True)
            ),
            sampler=self.sampler or stored.get("sampler", SAMPLERS[0]),
            objective=self.objective or stored.get("objective", OBJECTIVES[0]),
            layout=self.layout or cast(Layout, earlier.layout if earlier else "nt"),
        )
        if not earlier:
            return request
        return replace(
            request,
            peak=self.peak or earlier.peak_tflops,
            bandwidth=self.bandwidth or earlier.bandwidth_gbs,
            sm_count=self.sm_count or earlier.sm_count,
        )

    def settings(self) -> dict[str, str]:
        given = {name: sizes_text(a) for name, a in zip("mnk", self.axes, strict=True) if a}
        kept = "sampler", "objective", "layout", "seed"
        return given | {name: str(getattr(self, name)) for name in kept}
