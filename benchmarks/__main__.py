import argparse
import importlib
import sys
import time

if sys.argv[1:2] == ["field"]:  # it has flags of its own, and must not import the package's internals
    sys.exit(importlib.import_module("benchmarks.field.cli").main(sys.argv[2:]))

if sys.argv[1:2] == ["verdicts"]:
    sys.exit(importlib.import_module("benchmarks.verdicts").main(sys.argv[2:]))

from pytest_pascal.run.machine import detect

NAMES = (
    "estimates",
    "paper",
    "overhead",
    "budget",
    "structure",
    "prediction",
    "gate",
    "diagnosis",
    "causes",
    "sizes",
    "history",
    "functions",
    "example",
)

parser = argparse.ArgumentParser(
    prog="python -m benchmarks", epilog="For public programs, see `field --help` and `verdicts --help`."
)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(NAMES)} (default: all)")
parser.add_argument("--effort", type=float, default=1.0, help="scales sizes and trials, for a quick look")
parser.add_argument("--only", default="", help="only the kernels or rows with this in their name")
arguments = parser.parse_args()
if unknown := set(arguments.names) - set(NAMES):
    parser.error(f"no benchmark is called {unknown.pop()}")

hardware = detect().hardware
print(f"{hardware.cpu}, {hardware.cores} cores, {hardware.kernel}")
for name in arguments.names or NAMES:
    begun = time.monotonic()
    print(f"\n## {name}\n", flush=True)
    importlib.import_module(f"benchmarks.{name}").main(arguments.effort, arguments.only)
    print(f"({time.monotonic() - begun:.0f} s)", flush=True)
