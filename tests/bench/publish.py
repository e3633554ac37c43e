"""Rewrites the figures of docs/performance.md, and its chart, from what bench.py recorded."""

import argparse
import json
import sys
from pathlib import Path

import chart
import table

PROJECT = Path(__file__).resolve().parents[2]
BEGIN = "<!-- From here, tests/bench/publish.py writes the page. -->\n"
END = "<!-- To here. -->\n"
CHART = "performance.svg"


def merge(paths):
    reports = [json.loads(path.read_text()) for path in paths]
    merged = reports[0]
    for path, report in zip(paths, reports, strict=True):
        if report["quick"]:
            raise ValueError(f"{path} is from a --quick run; measure again without that")
        if report["machine"] != merged["machine"]:
            raise ValueError(f"{path} is from another machine than {paths[0]}")
        for part in ("sections", "peers", "absent"):
            merged[part] |= report[part]
    return merged


def publish(report, page):
    start = report["sections"].get("start")
    if not start or not start["measurements"]:
        raise ValueError("the chart needs the section `start`; measure that too")
    before, _, rest = page.read_text().partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        raise ValueError(f"{page} has lost the two comments between which the figures go")
    figures = f"![The time to run a command in a fresh sandbox]({CHART})\n\n"
    figures += table.as_markdown(report)
    page.with_name(CHART).write_text(chart.draw(start["measurements"][0], start["host"]))
    page.write_text(f"{before}{BEGIN}\n{figures}\n\n{END}{after}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "reports",
        nargs="*",
        type=Path,
        default=[PROJECT / "build/bench.json"],
        metavar="JSON",
        help="default: build/bench.json. A later file's sections replace an earlier one's",
    )
    parser.add_argument("--page", type=Path, default=PROJECT / "docs/performance.md")
    arguments = parser.parse_args()
    try:
        publish(merge(arguments.reports), arguments.page)
    except (OSError, ValueError) as failure:
        sys.exit(f"publish: {failure}")


if __name__ == "__main__":
    main()
