"""Measurements: samples by contender, the comparisons between them, and their statistics."""

import math
import statistics

# In every other unit, less is better.
RATES = {"MiB/s", "IOPS"}


def compare(subject, other=None, **target):
    """The median of `subject`, over that of `other` if there is one.

    `target` is at_most=N, at_least=N or within=N (a factor, either way). It may be left out.
    """
    [(relation, bound)] = target.items() or [(None, None)]
    return {"subject": subject, "other": other, "relation": relation, "bound": bound}


def measurement(title, unit, samples, *comparisons, **notes):
    """`samples` maps each contender to a list. The `notes` appear only in the JSON."""
    return {
        "title": title,
        "unit": unit,
        "series": {name: summarise(values, unit) for name, values in samples.items()},
        "comparisons": comparisons,
        "notes": notes,
    }


def summarise(samples, unit):
    best_first = sorted(samples, reverse=unit in RATES)
    cuts = statistics.quantiles(samples, method="inclusive") if len(samples) > 1 else samples
    return {
        "median": statistics.median(samples),
        # By nearest rank, so among fewer than 100 samples it is simply the worst.
        "p99": best_first[math.ceil(0.99 * len(samples)) - 1],
        "quartiles": [cuts[0], cuts[-1]],
        "samples": samples,
    }


def meets(figure, relation, bound):
    if relation == "within":
        return 1 / bound <= figure <= bound
    return figure <= bound if relation == "at_most" else figure >= bound


def judge_comparison(comparison, series, quick):
    names = [name for name in (comparison["subject"], comparison["other"]) if name]
    if not series.keys() >= set(names):
        return comparison | {"figure": None, "verdict": "not measured"}
    figure = series[names[0]]["median"] / (series[names[1]]["median"] if names[1:] else 1)
    if not comparison["relation"]:
        verdict = ""
    elif quick:
        verdict = "not judged"
    else:
        verdict = "met" if meets(figure, comparison["relation"], comparison["bound"]) else "missed"
    return comparison | {"figure": figure, "verdict": verdict}


def judge(measured, quick):
    comparisons = [
        judge_comparison(comparison, measured["series"], quick)
        for comparison in measured["comparisons"]
    ]
    return measured | {"comparisons": comparisons}
