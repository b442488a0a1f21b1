"""How far ringfab leads, and how sure that is."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

LEVEL = 0.95


class Lead(NamedTuple):
    median: float
    low: float
    high: float


def confidence(rounds: int, trim: int) -> float:
    """The chance that the true median lies among the ratios, less `trim` at either end.

    Whatever the distribution, each independent round falls below that median with a chance of one half.
    """
    return 1 - 2 * sum(math.comb(rounds, below) for below in range(trim + 1)) / (1 << rounds)


def most_trim(rounds: int) -> int:
    """The narrowest interval that keeps LEVEL, or the whole range if none does."""
    trim = 0
    while confidence(rounds, trim + 1) >= LEVEL:
        trim += 1
    return trim


def lead(ours: Sequence[float], rivals: Sequence[Sequence[float]], *, is_cost: bool) -> Lead:
    """Holds each round's figure against the best rival's in that round, since the machine's speed drifts."""
    ratios = sorted(min(theirs) / our if is_cost else our / max(theirs) for our, *theirs in zip(ours, *rivals, strict=True))
    trim = most_trim(len(ratios))
    return Lead(statistics.median(ratios), ratios[trim], ratios[-1 - trim])


def legend(rounds: int) -> str:
    level = confidence(rounds, most_trim(rounds))
    percent = f"{math.floor(level * 100)}%"
    interval = (
        f"a {percent} confidence interval of that median"
        if level >= LEVEL
        else f"their range, which holds the true median with {percent} confidence; {LEVEL:.0%} takes more --rounds"
    )
    return f"A lead, ratio or gain is the median of each round's ratio (rounds: {rounds}).\nIn brackets is {interval}."
