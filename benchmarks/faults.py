"""Does the lab lose, double or change a result while its parts keep failing?

    python -m benchmarks.faults [--faults 1000] [--results 30] [--embedded-kills 5]

Everything runs in processes that this one starts, with a network and small disks of their own.
"""

import argparse
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

from tests.support.faults import DISKS, LEASE_SECONDS, Storm, stormy_lab, undisturbed_results
from tests.support.lab import running_lab
from tests.support.namespaces import with_small_disks

OPS = (
    "A[bcs]*",
    "Ceil",
    "Cos*",
    "E[lqx]*",
    "Floor*",
    "Greater*",
    "L[eo][sg]*",
    "M??imum",
    "Mul",
    "Neg",
    "Pow",
    "R[eo]*",
)
SUITE = {"targets": ["mnn"], "cases": [{"sweep": op, "cases": 8} for op in OPS]}


def distributed(folder, undisturbed, count, results):
    with stormy_lab(folder) as (lab, storm):
        storm.add_worker("the CPU worker over HTTP", "--name", "far", environment=lab.elsewhere("far"))
        faults = list(itertools.islice(itertools.cycle(storm.faults), count))
        random.Random(0).shuffle(faults)
        return storm.rage(faults, SUITE, undisturbed, ["", "device=any"], results)


def embedded(folder, undisturbed, count):
    with running_lab(folder, lease_seconds=LEASE_SECONDS) as lab:
        storm = Storm(lab, "--workers", "1")
        return storm.rage(list(storm.faults) * count, SUITE, undisturbed, [""], 200)


def measure(title, folder, scenario, *arguments):
    folder.mkdir(exist_ok=True)
    start = time.monotonic()
    with (folder / "all.log").open("w") as log, redirect_stdout(log):
        tally = scenario(folder, *arguments)
    logs = (folder / "all.log").read_text()
    print(f"{title}: {time.monotonic() - start:.0f} s, load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")
    for fault, count in sorted(tally.faults.items()):
        print(f"  {count:3} x {fault}")
    print("  verdicts:", ", ".join(f"{count:,} {verdict}" for verdict, count in tally.verdicts.most_common()))
    print(f"  {logs.count('stopped answering.')} leases ran out; {logs.count('Traceback')} tracebacks in the logs")
    for harm in [*tally.lost, *tally.doubled, *tally.differing][:20]:
        print("  harmed:", harm)
    print(
        f"  {tally.faults.total()} faults over {tally.verdicts.total():,} results: {len(tally.lost)} lost, "
        f"{len(tally.doubled)} doubled, {len(tally.differing)} unlike the undisturbed run's",
        flush=True,
    )
    return not (tally.lost or tally.doubled or tally.differing)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--results", type=int, default=30, help="for each fault")
    parser.add_argument("--embedded-kills", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a new folder for the logs")
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not (folder := options.inside):
        with tempfile.TemporaryDirectory() as scratch:
            (lab := (options.keep or Path(scratch)).absolute() / "lab").mkdir(parents=True)
            again = [sys.executable, "-m", "benchmarks.faults", *sys.argv[1:], "--inside", lab.parent]
            sys.exit(subprocess.run([*with_small_disks(lab, DISKS), *again], check=False).returncode)
    undisturbed = undisturbed_results(folder / "undisturbed", SUITE)
    print(f"Each run is a sweep of {len(undisturbed)} cases on MNN.", flush=True)
    unharmed = [
        measure("Redis, PostgreSQL, S3", folder / "lab", distributed, undisturbed, options.faults, options.results),
        measure("The embedded server", folder / "embedded", embedded, undisturbed, options.embedded_kills),
    ]
    sys.exit(0 if all(unharmed) else 1)


if __name__ == "__main__":
    main()
