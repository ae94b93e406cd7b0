"""Draws throughput.py's results: python3 bench/chart.py <results.jsonl >chart.svg

The results are the JSON lines on its standard error. Other lines are passed over, and repeats give their median.
"""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from html import escape

# CPU microseconds for each event, by workload and engine.
Results = dict[str, dict[str, float]]

OURS = {"sql": "Derivant, SQL", "typescript": "Derivant, TypeScript", "python": "Derivant, Python"}
PEERS = {"flink": "Flink SQL", "streams": "Kafka Streams", "bytewax": "Bytewax", "quix": "Quix Streams"}
TITLE = "CPU microseconds per event, Kafka to Kafka (shorter is better)"
COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, MARGIN = 2, 440, 150, 220, 20, 20
# The background is its own, since a page's theme may not be the system's.
STYLE = """
  svg { --paper: #fff; --ink: #1f2328; --ours: #0969da; --peer: #8c959f }
  @media (prefers-color-scheme: dark) { svg { --paper: #0d1117; --ink: #e6edf3; --ours: #4493f8; --peer: #6e7681 } }
  .paper { fill: var(--paper) } .ours { fill: var(--ours) } .peer { fill: var(--peer) }
  text { fill: var(--ink); font: 13px system-ui, sans-serif } .heading { font-size: 15px; font-weight: 600 }
"""


def read(lines: Iterable[str]) -> Results:
    repeats = defaultdict[str, defaultdict[str, list[float]]](lambda: defaultdict(list))
    for result in (json.loads(line) for line in lines if line.startswith("{")):
        repeats[result["workload"]][result["engine"]].append(result["cpu_micros"])
    return {name: {engine: statistics.median(it) for engine, it in runs.items()} for name, runs in repeats.items()}


def panel(workload: str, costs: dict[str, float], left: int, top: int) -> Iterator[str]:
    """Each has a scale of its own, from zero."""
    yield f'<text class="heading" x="{left}" y="{top}">{escape(workload)}</text>'
    start = left + LABEL_WIDTH
    for row, (engine, cost) in enumerate(sorted(costs.items(), key=lambda it: it[1]), 1):
        y, width = top + row * ROW_HEIGHT, BAR_WIDTH * max(cost, 0) / max(costs.values())
        yield f'<text x="{start - 8}" y="{y}" text-anchor="end">{escape((OURS | PEERS).get(engine, engine))}</text>'
        kind = "ours" if engine in OURS else "peer"
        yield f'<rect class="{kind}" x="{start}" y="{y - 12}" width="{width:.1f}" height="15" rx="2"/>'
        yield f'<text x="{start + width + 6:.1f}" y="{y}">{cost:.2f}</text>'


def chart(results: Results) -> str:
    shapes, top = [f'<text class="heading" x="{MARGIN}" y="30">{TITLE}</text>'], 66
    for first in range(0, len(results), COLUMNS):
        row = list(results.items())[first : first + COLUMNS]
        for column, (workload, costs) in enumerate(row):
            shapes += panel(workload, costs, MARGIN + column * PANEL_WIDTH, top)
        top += (max(len(costs) for _, costs in row) + 2) * ROW_HEIGHT
    width, height = MARGIN + COLUMNS * PANEL_WIDTH, top - MARGIN
    size = f'width="{width}" height="{height}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}" role="img">'
    head = [opening, f"<title>{TITLE}</title>", f"<style>{STYLE}</style>", f'<rect class="paper" {size} rx="6"/>']
    return "\n".join([*head, *shapes, "</svg>"])


if __name__ == "__main__":
    print(chart(read(sys.stdin) or sys.exit("error: standard input has no results of throughput.py")))
