"""Shows a benchmark's results as a Markdown table and as bar charts in SVG."""

import json
import statistics
from dataclasses import dataclass
from html import escape

# These have enough contrast on white and on near-black, so a plot needs no background.
INK, OURS, OTHERS = "#768390", "#2f81f7", "#8c959f"
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, PANELS_ACROSS = 400, 145, 195, 22, 2
MOST_COLUMNS = 5


@dataclass
class Column:
    title: str
    unit: str
    medians: dict[str, float]


def read_columns(lines: str) -> list[Column]:
    reports = map(json.loads, lines.splitlines())
    return [
        Column(r["title"], r["unit"], {n: statistics.median(v) for n, v in r["rounds"].items()})
        for r in reports
    ]


def rounded(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"


def table(columns: list[Column]) -> str:
    """One with many columns is turned on its side."""
    rows = [["", *(f"{column.title}, {column.unit}" for column in columns)]]
    for name in columns[0].medians:
        rows.append(
            [name, *(rounded(c.medians[name]) if name in c.medians else "" for c in columns)]
        )
    if len(columns) > MOST_COLUMNS:
        rows = [list(row) for row in zip(*rows, strict=True)]
    head, *body = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([head, "|---|" + "--:|" * (len(rows[0]) - 1), *body])


def panel(column: Column, x: int, y: int) -> list[str]:
    """Bars start at zero, on a linear scale. A peer's is grey."""
    longest = max(column.medians.values()) or 1
    has_peers = any(name.startswith("tutti") for name in column.medians)
    title = escape(f"{column.title}, {column.unit}")
    shapes = [f'<text x="{x}" y="{y + 15}" font-weight="bold">{title}</text>']
    for row, (name, value) in enumerate(column.medians.items(), 1):
        top, left = y + row * ROW_HEIGHT + 3, x + LABEL_WIDTH
        width = max(1, round(BAR_WIDTH * value / longest))
        colour = OTHERS if has_peers and not name.startswith("tutti") else OURS
        shapes += [
            f'<text x="{left - 8}" y="{top + 12}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{left}" y="{top}" width="{width}" height="15" fill="{colour}"/>',
            f'<text x="{left + width + 6}" y="{top + 12}">{rounded(value)}</text>',
        ]
    return shapes


def plot(columns: list[Column]) -> str:
    panel_height = ROW_HEIGHT * (len(columns[0].medians) + 2)
    width = PANEL_WIDTH * min(len(columns), PANELS_ACROSS)
    height = panel_height * -(-len(columns) // PANELS_ACROSS) - ROW_HEIGHT // 2
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    ]
    for index, column in enumerate(columns):
        down, across = divmod(index, PANELS_ACROSS)
        lines += panel(column, across * PANEL_WIDTH, down * panel_height)
    return "\n".join([*lines, "</svg>", ""])
