"""Runs the benchmark, prints its figures, and after a whole run writes them into the docs."""

import html
import math
import os
import platform
import re
import shutil
import sys
from importlib.metadata import version

from data import WORK
from databases import DATABASES
from growth import GROWTH, Figure
from history import HISTORY
from identities import IDENTITIES, accuracy, resolve_growth
from jobs import JOBS, Job, Race
from sources import SOURCES, source_memory

DOCS = WORK.parents[1] / "docs"


def race_row(job: Job, race: Race) -> str:
    target = f"{job.target:g}x" + ("" if race.ratio >= job.target else ", missed")
    costs = [f"{cost.seconds:.3f} | {cost.megabytes:,.0f}" for cost in (race.ours, race.theirs)]
    return f"| {job.name} | **{race.ratio:.1f}x** | {target} | {costs[0]} | {race.peer} | {costs[1]} |"


def figure_row(figure: Figure) -> str:
    limit = (
        "" if figure.limit is None else f"{figure.limit:g} {figure.unit}" + ", missed" * (figure.value > figure.limit)
    )
    value = f"{figure.value:.3g} {figure.unit}" if figure.unit else f"{figure.value:.4f}"
    return f"| {figure.name} | {value} | {limit} |".replace(" x", "x")


def chart(races: list[tuple[Job, Race]]) -> str:
    """Bars on a logarithmic scale, which start at level with the peer."""
    left, per_doubling, pitch = 330, 62, 26
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {pitch * len(races) + 44}"',
        '     font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">How many times as fast as the peer (logarithmic scale)</text>',
    ]
    for at, (job, race) in enumerate(races):
        top, end = 34 + at * pitch, left + per_doubling * math.log2(race.ratio)
        lines += [
            f'<text x="10" y="{top + 14}">{html.escape(job.name)}</text>',
            f'<rect x="{min(left, end):.0f}" y="{top}" width="{abs(end - left) + 1:.0f}" height="19" fill="#2a6f97"/>',
            f'<text x="{max(left, end) + 8:.0f}" y="{top + 14}">{race.ratio:.1f}x {html.escape(race.peer)}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def main(words: list[str]) -> None:
    def is_wanted(name: str) -> bool:
        return not words or any(word in name for word in words)

    def shown(line: str) -> str:
        print(line, flush=True)
        return line

    WORK.mkdir(exist_ok=True)
    peers = ", ".join(
        f"{name} {version(name)}"
        for name in ("polars", "deltalake", "duckdb", "desbordante", "dbt-core", "dlt", "splink")
    )
    lines = [shown(f"{os.cpu_count()} cores, {platform.machine()} {platform.system()}; {peers}.\n")]
    lines.append(
        shown(
            "| Job | Speed | Target | Seconds | MB | Fastest peer | Seconds | MB |\n|---|--:|---|--:|--:|---|--:|--:|"
        )
    )
    races = []
    for job in (job for job in JOBS + HISTORY + DATABASES + SOURCES + IDENTITIES if is_wanted(job.name)):
        races.append((job, job.run()))
        lines.append(shown(race_row(*races[-1])))
    lines.append(shown("\n| Measure | Result | Limit |\n|---|--:|---|"))
    growth = {**GROWTH, "source memory": source_memory, "resolve growth": resolve_growth, "accuracy": accuracy}
    lines += [shown(figure_row(figure)) for name, figures in growth.items() if is_wanted(name) for figure in figures()]
    if words:
        return
    shutil.rmtree(WORK / "runs")
    page, table = DOCS / "speed.md", "\n".join(lines)
    page.write_text(
        re.sub(
            r"(?s)(<!-- figures -->\n).*(<!-- end -->)",
            lambda found: f"{found[1]}{table}\n{found[2]}",
            page.read_text(),
        )
    )
    (DOCS / "speed.svg").write_text(chart([(job, race) for job, race in races if job.is_headline]))


if __name__ == "__main__":
    main(sys.argv[1:])
