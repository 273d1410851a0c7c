"""What `fullwarp.time` and `fullwarp.compare` return."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from fullwarp import _core


def _duration(milliseconds: float) -> str:
    return _core.format_seconds(milliseconds / 1000)


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The figures of one callable. Names and units are those of a `measurement` record."""

    #: Device time a call, with the cost of launching kept out.
    median_ms: float
    #: The median's 95% confidence interval; None with fewer than six intervals.
    median_low_ms: float | None
    median_high_ms: float | None
    min_ms: float
    max_ms: float
    #: Time a call in an eager loop, launch included.
    call_ms: float
    #: The most that one call holds at once; None where no allocator could be watched.
    extra_peak_MiB: float | None
    warnings: tuple[str, ...]
    #: The machine, the protocol, and the device's clocks and power at the time.
    context: Mapping[str, Any] = field(repr=False)

    def __str__(self) -> str:
        parts = [f"{_duration(self.median_ms)} on {self.context['device']}"]
        if self.median_low_ms is not None and self.median_high_ms is not None and self.median_ms > 0:
            parts[0] += f" (±{(self.median_high_ms - self.median_low_ms) / 2 / self.median_ms:.1%})"
        if self.context["timer"] != "clock":
            parts.append(f"{_duration(self.call_ms)} an eager call")
        if self.extra_peak_MiB is not None:
            parts.append(f"{self.extra_peak_MiB:.2f} MiB extra")
        return ", ".join([*parts, *(f"warning: {warning}" for warning in self.warnings)])


@dataclass(frozen=True, kw_only=True)
class Verdict:
    """Whether a callable really differs from the baseline. Names are those of a `verdict` record."""

    result: Literal["better", "worse", "same", "inconclusive"]
    #: Its time over the baseline's, round by round.
    ratio: float
    #: The ratio's 95% confidence interval; None with too few rounds.
    ratio_low: float | None
    ratio_high: float | None


class Comparison(Mapping[str, Timing]):
    """Timings by name, taken in turns. The first is the baseline."""

    def __init__(
        self, timings: Mapping[str, Timing], rounds: Mapping[str, Sequence[float]] | None = None
    ) -> None:
        self._timings = dict(timings)
        self._rounds = dict(rounds or {})

    def ratio(self, name: str) -> float:
        """That callable's device time over the baseline's: below 1, it is faster."""
        return self[name].median_ms / next(iter(self.values())).median_ms

    def verdict(self, name: str, *, margin: float = 0.02) -> Verdict:
        """Judges that callable against the baseline. A difference within `margin`, a fraction, is "same"."""
        if not 0 <= margin < float("inf"):
            raise ValueError(f"margin is {margin}, but must be a fraction such as 0.02")
        ratio = self.ratio(name)
        a, b = self._rounds.get(next(iter(self)), ()), self._rounds.get(name, ())
        if not a or not b or min(*a, *b) <= 0:
            return Verdict(result="inconclusive", ratio=ratio, ratio_low=None, ratio_high=None)
        result, ratio, low, high = _core.judge(a, b, max(1, len(self) - 1), margin)
        return Verdict(result=result, ratio=ratio, ratio_low=low, ratio_high=high)

    def __getitem__(self, name: str) -> Timing:
        return self._timings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._timings)

    def __len__(self) -> int:
        return len(self._timings)

    def __repr__(self) -> str:
        width = max(len(str(name)) for name in self)
        results = ["baseline", *(self.verdict(name).result for name in list(self)[1:])]
        return "\n".join(
            f"{name!s:<{width}}  {self.ratio(name):5.2f}×  {result:<12}  {self[name]}"
            for name, result in zip(self, results, strict=True)
        )
