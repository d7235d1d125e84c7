"""Draw the plot in docs/benchmarks.md from that page's table: ``python -m benchmarks.plots``."""

import math
import pathlib
import re

DOCS = pathlib.Path(__file__).parents[1] / "docs"
PLOT = DOCS / "loop_speed_ups.svg"

COLOURS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7")
TICKS = (1, 2, 3, 5, 10)
WIDTH, LEFT, TOP, ROW, DECADE = 680, 150, 60, 22, 490


def speed_ups():
    """The sizes that head the first table of loops, and each model's speed-up at those sizes."""
    section = (DOCS / "benchmarks.md").read_text("utf-8").partition("## Optimised loops")[2]
    table = re.search(r"(?:^\|.*\n)+", section, re.MULTILINE)[0]
    head, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
    return head[1:], {name: [float(c.split()[0]) for c in cells] for name, *cells in rows}


def position(speed_up):
    return round(LEFT + DECADE * math.log10(speed_up))


def text(x, y, words, anchor="start"):
    return f'<text x="{x}" y="{y + 4}" text-anchor="{anchor}">{words}</text>'


def dot(x, y, colour):
    return f'<circle cx="{x}" cy="{y}" r="5" fill="{colour}" fill-opacity="0.85"/>'


def line(x1, y1, x2, y2, colour):
    return f'<line x1="{x1}" y1="{y1}" x2="{x2}" y2="{y2}" stroke="{colour}"/>'


def plot():
    """An SVG with a row for each model and a dot for each size, on a logarithmic axis."""
    sizes, models = speed_ups()
    bottom = TOP + ROW * len(models)
    parts = [text(LEFT - 16, 24, "Steps, batch, width", "end")]
    for k, (size, colour) in enumerate(zip(sizes, COLOURS, strict=True)):
        parts += [dot(LEFT + 130 * k, 24, colour), text(LEFT + 130 * k + 10, 24, size)]
    for tick in TICKS:
        x = position(tick)
        parts += [line(x, TOP - 14, x, bottom - 8, "#bbb"), text(x, bottom + 4, tick, "middle")]
    for k, (name, figures) in enumerate(models.items()):
        y = TOP + ROW * k
        parts += [line(LEFT, y, LEFT + DECADE, y, "#eee"), text(LEFT - 16, y, name, "end")]
        parts += [dot(position(f), y, c) for f, c in zip(figures, COLOURS, strict=True)]
    parts.append(text(LEFT + DECADE // 2, bottom + 26, "Times as fast after optimize", "middle"))
    size = f'width="{WIDTH}" height="{bottom + 44}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    PLOT.write_text(plot(), "utf-8")
