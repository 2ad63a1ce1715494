"""Times `tirc lower` as a whole process, beside an idle Python and, optionally, a peer's command.

    python benchmarks/startup.py examples/*.tir
    python benchmarks/startup.py benchmarks/programs/*.tir --peer 'python benchmarks/lower_with_tvm.py'

The commands take turns, so that a busy machine slows them alike, and each scores its median. Measure
an ordinary `pip install .`, which is byte-compiled.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
import time
from pathlib import Path


def milliseconds(command: list[str]) -> float:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{shlex.join(command)} failed:\n{done.stderr}")
    return (time.perf_counter() - start) * 1e3


def medians(commands: dict[str, list[str]], runs: int) -> dict[str, float]:
    rounds = [{name: milliseconds(command) for name, command in commands.items()} for _ in range(runs + 1)]
    return {name: statistics.median(times[name] for times in rounds[1:]) for name in commands}  # once warm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("programs", nargs="+", type=Path)
    parser.add_argument("--tirc", default=str(Path(sys.executable).with_name("tirc")), help="the command")
    parser.add_argument("--peer", help="a command that lowers the file given as its last argument")
    parser.add_argument("--runs", type=int, default=10)
    options = parser.parse_args()
    for program in options.programs:
        commands = {"python": [sys.executable, "-c", ""], "tirc": [options.tirc, "lower", str(program)]}
        if options.peer:
            commands["peer"] = [*shlex.split(options.peer), str(program)]
        times = medians(commands, options.runs)
        row = "  ".join(f"{name} {value:6.1f} ms" for name, value in times.items())
        ratio = f"  {times['peer'] / times['tirc']:.1f}x" if options.peer else ""
        print(f"{program.stem:20} {row}{ratio}", flush=True)


if __name__ == "__main__":
    main()
