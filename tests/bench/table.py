"""A report as a table, for a terminal or in Markdown."""

HEADING = ["Measurement", "n", "Median", "Quartiles", "p99", "Ratio", "Target", "Result"]
HOSTS = {
    "native": "Native KVM",
    "counting": "Counted on an emulated host, whatever else the machine is doing",
    "emulated": "Emulated host: these are not hardware times",
    "outside": "From outside the emulated host, as a user without KVM gets it",
}


def number(value):
    if value >= 100 or value == 0:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}" if value >= 0.1 else f"{value:.3f}"


def series_cells(series):
    count, median = len(series["samples"]), number(series["median"])
    if count == 1:
        return ["1", median, "", ""]
    return [str(count), median, "-".join(map(number, series["quartiles"])), number(series["p99"])]


def comparison_cells(comparison):
    figure = "?" if comparison["figure"] is None else number(comparison["figure"])
    relation, other = comparison["relation"], comparison["other"]
    return [
        f"{figure} × {other}" if other else "",
        f"{relation.replace('_', ' ')} {comparison['bound']}" if relation else "",
        comparison["verdict"],
    ]


def rows_of(measured):
    """Yields a title alone, then a row for each contender and each further comparison of it."""
    yield [f"{measured['title']} ({measured['unit']})"]
    for name, series in measured["series"].items():
        start = [name, *series_cells(series)]
        ends = [comparison_cells(one) for one in measured["comparisons"] if one["subject"] == name]
        for end in ends or [[""] * 3]:
            yield start + end
            start = [""] * len(start)


def rows_by_host(report):
    """Yields each kind of host with its rows, so that the two can never be taken for each other."""
    for host, description in HOSTS.items():
        sections = [section for section in report["sections"].values() if section["host"] == host]
        measurements = [measured for section in sections for measured in section["measurements"]]
        if measurements:
            yield description, [row for measured in measurements for row in rows_of(measured)]


def remarks(report):
    sections = report["sections"]
    minutes = sum(section["seconds"] for section in sections.values()) / 60
    load = max((section["load"] for section in sections.values()), default=0)
    machine = report["machine"]
    yield f"Hardware: {machine['processor']}, {machine['cores']} cores, Linux {machine['linux']}."
    if report["peers"]:
        yield f"Peers: {', '.join(report['peers'].values())}."
    yield f"Measuring took {minutes:.1f} minutes, at a load average of up to {load:.1f}."
    yield "p99 is the slow end of the samples. Where n is under 100, it is the worst sample."
    for name, section in sections.items():
        for failure in section["failures"]:
            yield f"Failed, in `{name}`: {failure.splitlines()[0]}"
    for subject, reason in report["absent"].items():
        yield f"Not measured: {subject}, since {reason}."


def align(rows):
    full = [row for row in rows if len(row) > 1]
    widths = [max(map(len, column)) for column in zip(*full, strict=True)]
    for row in rows:
        yield row[0] if len(row) == 1 else "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def as_text(report):
    rows = [HEADING]
    for description, part in rows_by_host(report):
        rows += [[f"\n== {description} =="], *part]
    return "\n".join([*align(rows), "", *remarks(report)])


def markdown_row(row):
    cells = [f"**{cell}**" if len(row) == 1 or cell == "missed" else cell for cell in row]
    return "|" + "".join(f" {cell} |" if cell else " |" for cell in cells)


def as_markdown(report):
    lines = list(remarks(report))
    for description, rows in rows_by_host(report):
        lines += ["", f"### {description}", "", markdown_row(HEADING)]
        lines += ["|---|--:|--:|--:|--:|---|---|---|", *map(markdown_row, rows)]
    return "\n".join(lines)
