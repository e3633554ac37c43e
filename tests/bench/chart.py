"""One measurement as an SVG bar chart: medians, with a line from quartile to quartile."""

from html import escape

from table import HOSTS, number

WIDTH, LEFT, RIGHT = 780, 195, 95
TOP, ROW, BAR, BOTTOM = 68, 30, 18, 14
OURS, THEIRS, INK, FAINT = "#1f6feb", "#afb8c1", "#1f2328", "#59636e"


def text(x, y, words, style=""):
    return f'<text x="{x:.1f}" y="{y}"{style and " "}{style}>{escape(words)}</text>'


def draw_bar(name, series, unit, top, scale):
    low, high = (LEFT + quartile * scale for quartile in series["quartiles"])
    length, middle = max(1, series["median"] * scale), top + BAR // 2
    colour = OURS if name.startswith("Cordon") else THEIRS
    return [
        text(LEFT - 10, middle + 5, name, 'text-anchor="end"'),
        f'<rect x="{LEFT}" y="{top}" width="{length:.1f}" height="{BAR}" fill="{colour}"/>',
        f'<path d="M{low:.1f} {middle}H{high:.1f}" stroke="{INK}" stroke-width="2"/>',
        text(high + 8, middle + 5, f"{number(series['median'])} {unit}"),
    ]


def draw(measured, host):
    ranked = sorted(measured["series"].items(), key=lambda item: item[1]["median"])
    scale = (WIDTH - LEFT - RIGHT) / max(series["quartiles"][1] for _, series in ranked)
    height = TOP + ROW * len(ranked) + BOTTOM
    count = min(len(series["samples"]) for _, series in ranked)
    title = measured["title"].replace("`", '"') + ", from process start to exit status"
    subtitle = f"{HOSTS[host]}. Median and quartiles, n = {count}."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"',
        f'     font-family="sans-serif" font-size="14" fill="{INK}">',
        f"<title>{escape(title)}</title>",
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        text(16, 26, title, 'font-size="16" font-weight="bold"'),
        text(16, 48, subtitle, f'fill="{FAINT}"'),
    ]
    for index, (name, series) in enumerate(ranked):
        lines += draw_bar(name, series, measured["unit"], TOP + index * ROW, scale)
    return "\n".join([*lines, "</svg>", ""])
