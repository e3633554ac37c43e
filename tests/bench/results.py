"""Rows of results: making them, judging them against their targets, and printing them."""

from statistics import median


def row(measurement, unit, sides, notes=None, **target):
    """`sides` maps one or two names to samples. The figure is the first's median over the second's.

    `target` is at_most=N, at_least=N or within=N (a factor, either way). It may be left out.
    """
    [(relation, bound)] = target.items() or [(None, None)]
    return {
        "measurement": measurement,
        "unit": unit,
        "sides": [{"name": name, "samples": samples} for name, samples in sides.items()],
        "target": {"relation": relation, "bound": bound},
        "notes": notes or {},
    }


def judge(row, quick):
    sides = [side | {"median": median(side["samples"])} for side in row["sides"]]
    figure = sides[0]["median"] / (sides[1]["median"] if len(sides) == 2 else 1)
    bound = row["target"]["bound"]
    if bound is None:
        return row | {"sides": sides, "figure": figure, "verdict": "no target"}
    met = {
        "at_most": figure <= bound,
        "at_least": figure >= bound,
        "within": 1 / bound <= figure <= bound,
    }[row["target"]["relation"]]
    verdict = "not judged" if quick else "met" if met else "missed"
    return row | {"sides": sides, "figure": figure, "verdict": verdict}


def describe_host(machine):
    hardware = f"{machine['processor']}, {machine['cores']} cores"
    if machine["accelerator"] == "kvm":
        return f"native KVM on {hardware}"
    return (
        f"emulated host (one CPU, all files in tmpfs) on {hardware}; these are not hardware times"
    )


def format_number(value):
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def format_side(side, unit):
    low, high = format_number(min(side["samples"])), format_number(max(side["samples"]))
    return f"{side['name']} {format_number(side['median'])} {unit} ({low}-{high})"


def format_cells(row):
    sides = [format_side(side, row["unit"]) for side in row["sides"]]
    is_ratio = len(sides) == 2
    relation, bound = row["target"]["relation"], row["target"]["bound"]
    target = f"{relation.replace('_', ' ')} {bound}" if relation else ""
    return [
        row["measurement"],
        str(len(row["sides"][0]["samples"])),
        sides[0],
        sides[1] if is_ratio else "",
        f"{row['figure']:.2f}" if is_ratio else "",
        target if is_ratio else f"{target} {row['unit']}",
        row["verdict"],
    ]


def format_report(report):
    heading = ["Measurement", "n", "A: median (range)", "B: median (range)", "A/B", "Target", ""]
    table = [heading, *map(format_cells, report["rows"])]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    footer = f"Took {report['seconds']} s; five-minute load {report['load_average'][1]:.1f}."
    return "\n".join([f"Host: {describe_host(report)}.", "", *lines, "", footer])
