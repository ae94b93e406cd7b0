"""Times each way into and out of Derivant, on an input and on one ten times as large.

Growth is the large run's CPU time over the small one's, so above 10 it is faster than the input's. CPU for each item
is the large run's less the small one's, and wall time is the whole of the large run. The broker's and PostgreSQL's
work shows in wall time alone.
"""

import argparse
import tempfile
from pathlib import Path

from cases import captures, commands, derivations, endpoints, formats
from cases.trial import Case, Inputs, Trial
from cluster import Cluster
from process import Cost
from report import print_heading, print_row

CASES = [case for module in [derivations, formats, commands, captures, endpoints] for case in module.CASES]


def run(cluster: Cluster, case: Case, inputs: Inputs) -> Cost:
    with cluster.output() as output, tempfile.TemporaryDirectory() as folder:
        return case.run(Trial(cluster, inputs, output, Path(folder)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--brokers", required=True)
    parser.add_argument("--only", nargs="+", default=[""], metavar="TEXT", help="the cases with this in their names")
    parser.add_argument("--events", type=int, default=1_000_000, help="in the large run; at least 20,000")
    options = parser.parse_args()
    cluster, figures = Cluster(options.brokers), dict[str, tuple[float, float]]()
    columns = ["Items", "Seconds for a tenth", "Seconds", "CPU µs each", "Growth", "Against", "CPU", "Wall"]
    print_heading("Interface", *columns)
    with tempfile.TemporaryDirectory() as small_folder, tempfile.TemporaryDirectory() as large_folder:
        small, large = Inputs(options.events // 10, Path(small_folder)), Inputs(options.events, Path(large_folder))
        for case in (case for case in CASES if any(text in case.name for text in options.only)):
            less, more = run(cluster, case, small), run(cluster, case, large)
            cpu_micros = (more.cpu_seconds - less.cpu_seconds) * 1e6 * case.share / (large.count - small.count)
            figures[case.name], comparison = (cpu_micros, more.wall_seconds), ["", "", ""]
            if case.against in figures:
                ratios = zip(figures[case.name], figures[case.against], strict=True)
                comparison = [case.against, *(f"{own / other:.2f}x" for own, other in ratios)]
            seconds = f"{less.wall_seconds:.2f}", f"{more.wall_seconds:.2f}"
            growth = f"{more.cpu_seconds / less.cpu_seconds:.1f}x"
            print_row(case.name, f"{large.count // case.share:,}", *seconds, f"{cpu_micros:,.2f}", growth, *comparison)


if __name__ == "__main__":
    main()
