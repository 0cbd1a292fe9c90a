"""Says which model to use, by how much it wins, whether that is beyond the noise, and at what cost."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from screening_plugins.selection._paired import standard_error

from ._contenders import CONSTANT
from ._metrics import Metric
from ._results import Result

CONFIDENCE = 0.95
AS_QUICK = 2  # Times within this factor count as equal.
A_CONSTANT = "which always predicts the average"


class Difference(NamedTuple):
    """A mean loss less the rival's, and the half-width of its interval."""

    change: float
    noise: float

    @property
    def outcome(self) -> str:
        if abs(self.change) <= self.noise:
            return "tie"
        return "gain" if self.change < 0 else "loss"


def difference(result: Result, rival: Result) -> Difference:
    """Both are scored on the same rows, so only the rows where they disagree make noise."""
    paired = np.concatenate(result.influences) - np.concatenate(rival.influences)
    starts = np.cumsum([0, *(clusters.max() + 1 for clusters in result.clusters)])
    clusters = np.concatenate([one + start for one, start in zip(result.clusters, starts, strict=False)])
    variance, freedom = standard_error(paired, clusters) ** 2, max(starts[-1] - len(result.losses), 1)
    if len(result.losses) > 1:  # The folds also show how much a model changes with its training rows.
        changes, shares = np.subtract(result.losses, rival.losses), np.array(result.shares)
        variance = max(variance, shares @ (changes - shares @ changes) ** 2 / (len(shares) - 1))
    return Difference(
        result.loss - rival.loss, float(stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * variance**0.5)
    )


def amount(size: float, rival: Result, metric: Metric) -> str:
    """AUC and accuracy differ by points, and losses by a share of the rival's."""
    if metric.higher_is_better:
        return f"{size:.4f}"
    share = size / max(rival.loss, np.finfo(float).eps)
    return f"{share:.2%}" if share < 0.001 else f"{share:,.1%}"


def _margin(result: Result, rival: Result, metric: Metric) -> str:
    change = result.loss - rival.loss
    direction = "lower" if (change <= 0) != metric.higher_is_better else "higher"
    return f"{amount(abs(change), rival, metric)} {direction}"


def _noise(result: Result, rival: Result, metric: Metric) -> str:
    gap = difference(result, rival)
    return f"{'within' if gap.outcome == 'tie' else 'beyond'} the noise (±{amount(gap.noise, rival, metric)})"


def _seconds(result: Result) -> str:
    return f"{result.fit_seconds:,.0f} s" if result.fit_seconds >= 10 else f"{result.fit_seconds:.2g} s"


def _aside(result: Result, rival: Result, metric: Metric) -> str:
    return (
        f"{result.name} against {rival.name}: {metric.label} {_margin(result, rival, metric)}, "
        f"{_noise(result, rival, metric)}; {_seconds(result)} against {_seconds(rival)}."
    )


def _tied(ranked: Sequence[Result], constant: Result) -> list[Result]:
    """The best, and those within its noise. Behind a clearly worse model, a tie only shows an erratic one."""
    near = takewhile(lambda one: difference(one, ranked[0]).outcome == "tie", ranked)
    return [one for one in near if difference(one, constant).outcome == "gain"]


def _preferred(tied: Sequence[Result]) -> tuple[Result, str]:
    """The quickest, or the smallest model among those that are about as quick; and which it is."""
    quickest = min(tied, key=lambda one: one.fit_seconds)
    quick = [one for one in tied if one.fit_seconds <= AS_QUICK * quickest.fit_seconds]
    simplest = min(quick, key=lambda one: (one.n_leaves or np.inf, one.fit_seconds))
    return simplest, "the quickest" if simplest is quickest else "about the quickest, and smaller"


def _choose_rival(ranked: Sequence[Result], constant: Result) -> tuple[Result, str]:
    """The best of the other side, which is this package or the rest; and how to introduce it."""
    best, *others = ranked
    if opponents := [result for result in others if result.entry.ours != best.entry.ours]:
        return opponents[0], f"the best {'without' if best.entry.ours else 'from'} this package"
    return (others[0], "the next best") if others else (constant, A_CONSTANT)


def _verdict(
    outcome: str, use: str | None, headline: str, points: dict[str, str], details: list[str]
) -> dict[str, Any]:
    said = {"headline": headline, "reason": " ".join(points.values()), "points": points, "details": details}
    return {"outcome": outcome, "use": use, **said}


def judge(finished: Sequence[Result], constant: Result, metric: Metric) -> dict[str, Any]:
    """The best contender against its rival. An addition that left its host's model as it was is neither."""
    losses = {result.name: result.losses for result in finished}
    idle = [one.entry for one in finished if one.entry.rival and one.losses == losses.get(one.entry.rival)]
    ranked = sorted((one for one in finished if one.entry not in (CONSTANT, *idle)), key=lambda one: one.loss)
    if not ranked:
        return _verdict("none", None, "No verdict: no model finished.", {}, [])
    best, (rival, role), outcome = ranked[0], _choose_rival(ranked, constant), "none"
    if rival is not constant and rival.entry.ours != best.entry.ours:
        outcome = (difference(best, rival) if best.entry.ours else difference(rival, best)).outcome
    by_name, use = {result.name: result for result in ranked}, best
    pairs = [(result, by_name[result.entry.rival]) for result in ranked if result.entry.rival in by_name]
    if not (is_useful := difference(best, constant).outcome == "gain"):
        rival, role, pairs = constant, A_CONSTANT, []
        headline = "Use none of them: no model clearly beats a constant."
    elif len(tied := _tied(ranked, constant)) > 1:
        use, why = _preferred(tied)
        between = (
            f"{best.name} and {tied[1].name}" if len(tied) == 2 else f"{best.name} and {len(tied) - 1} others"
        )
        headline = f"A tie between {between}. Use {use.name}, {why}."
        if use is not best and use is not rival:
            pairs[:0] = [] if rival.entry.rival == best.name else [(best, rival)]
            rival, role = use, "the one to use"
    else:
        headline = f"Use {best.name}."
    points = {
        "Margin": f"{best.name} has {_margin(best, rival, metric)} {metric.label} than {rival.name}, {role}.",
        "Noise": f"That is {_noise(best, rival, metric)}.",
        "Time": f"A fit takes {_seconds(best)}"
        + ("." if rival is constant else f", against {_seconds(rival)}."),
    }
    gain = f"{use.name} against a constant: {metric.label} {_margin(use, constant, metric)}."
    details = [] if rival is constant else [gain]
    details += dict.fromkeys(
        _aside(*pair, metric) for pair in pairs if {id(best), id(rival)} != set(map(id, pair))
    )
    details += [f"{entry.name} adds nothing: it scores exactly as {entry.rival}." for entry in idle]
    return _verdict(outcome, use.name if is_useful else None, headline, points, details)
