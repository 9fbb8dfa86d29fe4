"""Which method to use, and whether its gain is beyond noise, in plain words."""

from collections import defaultdict
from dataclasses import dataclass

from fewbayes.core.wording import counted, joined, number, percent, sentence
from fewbayes.evaluation.results.breakdown import Breakdown
from fewbayes.evaluation.results.resampling import Bootstrap, Estimate
from fewbayes.evaluation.results.scoring import LEVEL, MethodResult, estimate

# These three are judgements of what matters in practice. The first two are shares of the loss.
NEGLIGIBLE = 0.01  # a baseline that is less far behind does as well, even if the gap is beyond noise
SMALL = 0.05  # the same for a gap within noise; a larger one shows only that there are too few tasks to tell
CALIBRATION_SLACK = 0.03  # coverage or confidence must be off by more than this to earn a warning
_FALSE_ALARM_RATE = 0.05  # the chance of calling noise a gain, shared out among the comparisons made


@dataclass(frozen=True)
class Verdict:
    headline: str
    reasons: list[str]
    choice: MethodResult
    ranking: list[MethodResult]  # best first
    best_baseline: MethodResult
    level: float  # of the intervals of gains

    def __str__(self) -> str:
        return " ".join([self.headline, *self.reasons])


def judge(results: list[MethodResult], breakdown: Breakdown, bootstrap: Bootstrap, unit: str) -> Verdict:
    """The verdict. `results` has the simplest baseline first, since the first that does as well is chosen."""
    counts = breakdown.judged
    ranking = sorted(results, key=lambda result: result.loss(counts))
    methods = [result for result in ranking if not result.baseline]
    rival = next(result for result in ranking if result.baseline)
    # The best of several methods is partly the luckiest, so its interval is widened (Bonferroni).
    level = 1 - _FALSE_ALARM_RATE / max(len(methods), 1)
    score = "error (CRPS)" if rival.numeric else "log loss"

    def gain(of: MethodResult, over: MethodResult) -> Estimate:
        return bootstrap.gain(of.losses(counts), over.losses(counts), level)

    def does_as_well(result: MethodResult) -> bool:
        behind = gain(ranking[0], result)
        return behind.value < (NEGLIGIBLE if behind.low > 0 else SMALL)

    def versus(method: MethodResult, baseline: MethodResult) -> str:
        size, span = _difference(gain(method, baseline))
        which = f"the best baseline, {baseline.phrase}" if baseline is rival else baseline.phrase
        return f"The {score} of {method.name} is {size} that of {which} (plausibly {span})."

    choice = next((result for result in results if result.baseline and does_as_well(result)), ranking[0])
    if not methods:
        headline = "No method finished, so only the baselines were scored."
        reasons = [f"Of those, {choice.phrase} is enough."]
    elif choice.baseline:
        saved = gain(methods[0], choice)
        better = saved.high < 0 and saved.value < -NEGLIGIBLE
        headline = sentence(f"{choice.phrase} does {'better' if better else 'as well'} here.")
        noise = "beyond noise" if saved.low > 0 or saved.high < 0 else "within noise"
        matters = ", but too small to matter" if noise == "beyond noise" and not better else ""
        reasons = [versus(methods[0], choice), f"That difference is {noise}{matters}."]
        if methods[0].cut_short:
            headline = headline.replace(" here.", " in the time given.")
            reasons[1] = (
                f"That difference is {noise}, but the budget cut the training of {methods[0].name} short: "
                "try a larger one before you settle on the baseline."
            )
        if saved.high > 2 * SMALL:
            reasons.append(f"With {counted(bootstrap.units, unit)}, a real gain could still be hidden.")
    elif all(gain(choice, result).low > 0 for result in results if result.baseline):
        headline = f"Use {choice.name}."
        reasons = [versus(choice, rival), "That gain is beyond noise."]
    else:
        headline = f"Use {choice.name}, though its gain is within noise."
        close = next(result for result in ranking if result.baseline and gain(choice, result).low <= 0)
        reasons = [
            versus(choice, close),
            f"With {counted(bootstrap.units, unit)} that could be chance; more would settle it.",
        ]
    if not choice.baseline and (tied := [m.name for m in methods[1:] if gain(choice, m).low <= 0]):
        reasons.append(f"Within noise of it: {joined(tied)}.")
    reasons += _exceptions(choice, results, breakdown, bootstrap)
    reasons.append(_trust(choice, breakdown, bootstrap))
    return Verdict(headline, reasons, choice, ranking, rival, level)


def _difference(gain: Estimate) -> tuple[str, str]:
    """The size of a gain and its interval, in words."""
    if gain.value >= 0:
        return f"{percent(gain.value)} lower than", f"{percent(gain.low)} to {percent(gain.high)}"
    if gain.value > -1:
        return f"{percent(-gain.value)} higher than", f"{percent(-gain.high)} to {percent(-gain.low)}"
    return f"{number(1 - gain.value)} times", f"{number(max(0, 1 - gain.high))} to {number(1 - gain.low)}"


def _exceptions(
    choice: MethodResult, results: list[MethodResult], breakdown: Breakdown, bootstrap: Bootstrap
) -> list[str]:
    """Sentences on the numbers of labels, or steps ahead, at which another method does clearly better."""
    level, wins = 1 - _FALSE_ALARM_RATE / (len(breakdown.counts) * len(results)), defaultdict(list)
    for count in (count for count in breakdown.counts if count in choice.predict_seconds):
        able = [result for result in results if count in result.predict_seconds]
        best = min(able, key=lambda result: result.loss([count]))
        gain = bootstrap.gain(best.losses([count]), choice.losses([count]), level)
        if gain.low > 0 and gain.value >= SMALL:
            wins[best.phrase].append(count)
    return [sentence(f"{breakdown.condition(at)}, though, {who} does better.") for who, at in wins.items()]


def _trust(choice: MethodResult, breakdown: Breakdown, bootstrap: Bootstrap) -> str:
    """A sentence on how accurate the choice is, and on whether it is calibrated."""
    rows, opening = choice.at(breakdown.typical), sentence(f"{breakdown.situation}, {choice.phrase}")
    if choice.numeric:
        held = estimate(rows, "coverage", bootstrap)
        warning = (
            ": they are too narrow" if held.high < LEVEL and held.value < LEVEL - CALIBRATION_SLACK else ""
        )
        if held.low > LEVEL and held.value > LEVEL + CALIBRATION_SLACK:
            is_whole = (rows["width"] % 1 == 0).all()
            warning = (
                ", as their ends are whole numbers" if is_whole else ": they are wider than they need be"
            )
        return (
            f"{opening} is off by {number(estimate(rows, 'mae', bootstrap).value)} on average, and its "
            f"{percent(LEVEL)} intervals hold {percent(held.value)} of the true values{warning}."
            + _extremes(choice, breakdown, bootstrap)
        )
    right, stated = (estimate(rows, score, bootstrap) for score in ("accuracy", "confidence"))
    warning = ""
    if not right.low <= stated.value <= right.high and abs(stated.value - right.value) > CALIBRATION_SLACK:
        warning = f": it is {'over' if stated.value > right.value else 'under'}confident"
    return (
        f"{opening} is right {percent(right.value)} of the time, "
        f"and its mean confidence is {percent(stated.value)}{warning}."
    )


def _extremes(choice: MethodResult, breakdown: Breakdown, bootstrap: Bootstrap) -> str:
    """A sentence with the figures at the first and the last typical count, if there are several."""

    def at(count: int) -> str:
        error, held = (estimate(choice.at([count]), score, bootstrap).value for score in ("mae", "coverage"))
        return f"{number(error)} and {percent(held)} {breakdown.condition([count])}"

    first, *rest = breakdown.typical
    return f" Those figures are {at(first)}, and {at(rest[-1])}." if rest else ""
