"""How long tirc itself takes, and how much memory, as whole processes.

    python benchmarks/compiler.py commands examples/matmul.tir benchmarks/programs/*.tir
    python benchmarks/compiler.py race benchmarks/programs/*.tir --peer 'python benchmarks/lower_with_tvm.py'
    python benchmarks/compiler.py growth --kind stages --command lower

Times are processor times, which a busy machine disturbs least, and each is the best of its runs. The
cache holds the grammar's tables and no compiled code. Measure an ordinary `pip install .`, which is
byte-compiled.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from growing import KINDS, Program

TIRC = shlex.quote(str(Path(sys.executable).with_name("tirc")))
PYTHON = f"{shlex.quote(sys.executable)} -c"
_PRELUDE = "import pathlib, sys, tirc; text = pathlib.Path(sys.argv[1])"

#: Each is followed by a program's file, and runs in a folder of its own.
READING = {
    "fmt": f"{TIRC} fmt",
    "diff": f"{TIRC} diff {{file}}",
    "tirc.parse": f"{PYTHON} '{_PRELUDE}; str(tirc.parse(text))'",
}
COMPILING = {
    "check": f"{TIRC} check",
    "opt": f"{TIRC} opt -p simplify",
    "storage-rewrite": f"{TIRC} storage-rewrite",
    "plan-memory": f"{TIRC} plan-memory",
    "lower": f"{TIRC} lower",
    "lower --diff": f"{TIRC} lower --diff",
    "lower -O2": f"{TIRC} lower -O2",
    "build": f"{TIRC} build -o it.o",
    "tirc.lower": f"{PYTHON} '{_PRELUDE}; str(tirc.lower(text))'",
}
RUNNING = {
    "run -O0": f"{TIRC} run -O0",
    "run -O1": f"{TIRC} run -O1",
    "run": f"{TIRC} run",
    "bench": f"{TIRC} bench --seconds 0",
    "verify": f"{TIRC} verify",
    "tirc.compile": f"{PYTHON} '{_PRELUDE}; tirc.compile(text)'",
}
#: The time of these goes to the program's own arithmetic, so they take only small programs.
INTERPRETING = {"run --interpret": f"{TIRC} run --interpret"}
ANY_PROGRAM = READING | COMPILING | RUNNING | INTERPRETING
#: These need no program, or a particular one. They run in the folder of examples.
EXAMPLES = {
    "python": f"{PYTHON} ''",
    "--help": f"{TIRC} --help",
    "passes": f"{TIRC} passes",
    "intrinsics": f"{TIRC} intrinsics",
    "cache-read": f"{TIRC} cache-read staging.tir --block C --buffer A --scope l2 --at io",
    "cache-write": f"{TIRC} cache-write staging.tir --block C --buffer C --scope l2 --at io",
    "tensorize": f"{TIRC} tensorize tensorize/matmul_int8.tir --intrin tensorize/npu.tir",
    "reduce": f"{TIRC} reduce errors/scan.tir --while 'tirc check %s'",
    "test": f"{TIRC} test golden",
}
#: An input ten times as large may cost this many times as much.
MOST_GROWTH = 12


class Cost(NamedTuple):
    seconds: float
    mebibytes: float

    def __str__(self) -> str:
        return f"{self.seconds:7.3f} s {self.mebibytes:5.0f} MiB"


class Meter:
    def __init__(self, folder: Path, runs: int) -> None:
        self.folder, self._runs = folder, runs
        self._cache = folder / "cache"
        search = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self._environment = os.environ | {"XDG_CACHE_HOME": str(self._cache), "PATH": search}
        self.examples = shutil.copytree(Path(__file__).parents[1] / "examples", folder / "examples")
        self._once(f"{TIRC} check matmul.tir", self.examples)
        self._warm = set(self._cache.glob("*/*"))

    def best(self, line: str, folder: Path | None = None) -> Cost:
        costs = []
        for _ in range(self._runs):
            costs.append(self._once(line, folder or self.folder))
            for entry in set(self._cache.glob("*/*")) - self._warm:
                entry.unlink()
        return min(costs)

    def on(self, command: str, file: Path, schedule: Path | None = None) -> Cost:
        name = shlex.quote(str(file.absolute()))
        steps = "" if schedule is None or command in READING else f" -s {shlex.quote(str(schedule))}"
        return self.best(f"{ANY_PROGRAM[command].format(file=name)} {name}{steps}")

    def _once(self, line: str, folder: Path) -> Cost:
        with TemporaryFile() as errors:
            process = subprocess.Popen(
                shlex.split(line), cwd=folder, env=self._environment, stdout=subprocess.DEVNULL, stderr=errors
            )
            _, process.returncode, usage = os.wait4(process.pid, 0)
            if process.returncode:
                errors.seek(0)
                sys.exit(f"{line} failed:\n{errors.read().decode()}")
        unit = 1 if sys.platform == "darwin" else 1 << 10
        return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * unit / (1 << 20))


def commands(meter: Meter, options: argparse.Namespace) -> bool:
    """Every command and the Python interface, on each program."""
    for name, line in () if options.command else EXAMPLES.items():
        print(f"{'':20}{name:18}{meter.best(line, meter.examples)}", flush=True)
    for program in options.programs:
        for name in options.command or READING | COMPILING | RUNNING:
            print(f"{program.stem:20}{name:18}{meter.on(name, program)}", flush=True)
    return True


def race(meter: Meter, options: argparse.Namespace) -> bool:
    """`tirc lower` beside a peer."""
    ratios = []
    for program in options.programs:
        ours = meter.on("lower", program)
        theirs = meter.best(f"{options.peer} {shlex.quote(str(program))}", Path.cwd())
        ratios.append(theirs.seconds / ours.seconds)
        print(f"{program.stem:20}tirc {ours}   peer {theirs} {ratios[-1]:6.1f}x", flush=True)
    print(f"geometric mean {geometric_mean(ratios):.1f}x")
    return True


def growth(meter: Meter, options: argparse.Namespace) -> bool:
    """Each kind of program at two sizes. It exits with 1 if time or memory grows more than 12 times."""
    worst = 0.0
    for kind, count in KINDS.items():
        if options.kind and kind.__name__ not in options.kind:
            continue
        programs = kind(count), kind(10 * count)
        for name in _suited(options.command or ANY_PROGRAM, programs[0]):
            few, many = (_cost_of(meter, name, program) for program in programs)
            time, memory = many.seconds / few.seconds, many.mebibytes / few.mebibytes
            worst = max(worst, time, memory)
            print(
                f"{kind.__name__:20}{count:4} {name:16}{few} ->{many} {time:5.1f}x {memory:5.1f}x", flush=True
            )
    print(f"worst {worst:.1f}x")
    return worst <= MOST_GROWTH


def _suited(names: Iterable[str], program: Program) -> list[str]:
    unsuited = [*RUNNING, *INTERPRETING] if program.calls_externs else []
    unsuited += ["tirc.lower", "tirc.compile"] if program.schedule else []
    return [name for name in names if name not in unsuited]


def _cost_of(meter: Meter, name: str, program: Program) -> Cost:
    file, schedule = meter.folder / "it.tir", meter.folder / "it.sched"
    file.write_text(program.text)
    schedule.write_text(program.schedule or "")
    return meter.on(name, file, schedule if program.schedule else None)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    modes = parser.add_subparsers(required=True)
    for mode, runs in {commands: 3, race: 5, growth: 1}.items():
        own = modes.add_parser(mode.__name__, help=mode.__doc__)
        own.set_defaults(mode=mode)
        own.add_argument("--runs", type=int, default=runs)
        if mode is growth:
            own.add_argument("--kind", action="append", choices=[kind.__name__ for kind in KINDS])
        else:
            own.add_argument("programs", nargs="+", type=Path)
        if mode is race:
            own.add_argument("--peer", required=True, help="lowers the file given as its last argument")
        else:
            own.add_argument("--command", action="append", choices=ANY_PROGRAM)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        return int(not options.mode(Meter(Path(folder), options.runs), options))


if __name__ == "__main__":
    sys.exit(main())
