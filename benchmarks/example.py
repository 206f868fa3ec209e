"""`make example`, many times in a row."""

from __future__ import annotations

import subprocess
import sys
import time
import xml.etree.ElementTree as ElementTree
from collections import Counter
from statistics import median

from benchmarks.harness import EXAMPLES, WORK

RUNS = 20


def main(effort: float, only: str) -> None:
    healthy: Counter[str] = Counter()
    doubted: Counter[str] = Counter()
    caught, seconds = 0, []
    for _ in range(max(round(RUNS * effort), 1)):
        begun = time.monotonic()
        command = ["pytest", str(EXAMPLES), "--pascal-rate=0.2", f"--junitxml={WORK}/example.xml", "-k", only]
        subprocess.run([sys.executable, "-m", *command], capture_output=True, check=False)
        seconds.append(time.monotonic() - begun)
        for case in ElementTree.parse(WORK / "example.xml").iter("testcase"):
            ending = next((child for child in case if child.tag != "properties"), None)
            if "fixed_shares" in case.attrib["name"]:
                caught += ending is not None and ending.get("type") == "pytest.xfail"
                continue
            healthy[
                "passed" if ending is None else "inconclusive" if ending.tag == "skipped" else "failed"
            ] += 1
            doubted.update(
                [f"{case.attrib['name']}: {ending.get('message', '')[:200]}"] if ending is not None else []
            )
    print(f"{len(seconds)} runs, median {median(seconds):.0f} s, longest {max(seconds):.0f} s")
    print(f"healthy verdicts: {dict(healthy)}; the bad variant was caught {caught} times", *doubted, sep="\n")
