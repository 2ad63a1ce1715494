"""Coverage-guided fuzzing of the three readers, with atheris: `python -m tests.fuzz.parsers --help`.

Whatever the text, a reader gives a result or raises a `TircError` that can be shown. What it accepts must
survive printing. Mutating bytes seldom gets past the grammar, so most mutations work on words and lines.
"""

import random
import re
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click

_ROOT = Path(__file__).parents[2]
_WORD = r'"[^"\n]*"|[A-Za-z_][\w.]*|\d[\w.]*|\s+|.'
_ODD = [
    *("0", "1", "-1", "2", "63", "65", "2147483648", "9223372036854775808", "1e400", "0.5", "2**70", "0x10"),
    *(
        "None",
        "True",
        '""',
        '"\\x00"',
        "[]",
        "()",
        "{}",
        "[[1]]",
        "*",
        "**",
        "...",
        "lambda: 0",
        "é",
        "\r",
        "\t",
    ),
]
_SHAPES = (
    "[{}]",
    "({},)",
    "-{}",
    "{}[0]",
    "{}[1:]",
    "{}()",
    "{}.data",
    "{0}, {0}",
    "x={}",
    "*{}",
    "{0} * {0}",
)
_MOST_BYTES = 3000


def read_program(source):
    from tests.support import assert_round_trips
    from tirc.driver.compilation import Compilation
    from tirc.driver.options import Options
    from tirc.syntax import format_source, parse

    module = parse(source)
    assert_round_trips(module)
    formatted = format_source(source)
    assert format_source(formatted) == formatted, formatted
    Compilation(Options()).check(module)


def read_schedule(source):
    """Its first line is a comment with the path of its program."""
    from tests.support import assert_round_trips
    from tirc.schedule.script.replay import replay
    from tirc.schedule.state import Schedule

    programs = _scheduled_programs()
    module = programs.get(source.text.partition("\n")[0], next(iter(programs.values())))
    assert_round_trips(replay(Schedule(module), source))


def read_lifetimes(source):
    from tirc.errors import Source
    from tirc.packing.table import pack_table

    packed = pack_table(source, None)
    assert pack_table(Source("packed", packed), None) == packed


def _files(suffix):
    paths = [
        path for folder in ("examples", "tests/golden") for path in (_ROOT / folder).rglob(f"*.{suffix}")
    ]
    return [path for path in sorted(paths) if path.stat().st_size < _MOST_BYTES]


def _program_of(schedule):
    return schedule.with_name(f"{schedule.stem.removesuffix('_refused')}.tir")


@cache
def _scheduled_programs():
    from tirc import parse

    paths = filter(Path.exists, map(_program_of, _files("sched")))
    return {f"# {path.relative_to(_ROOT)}": parse(path) for path in paths}


def _programs():
    from tests.fuzz.kinds import KINDS

    made = [KINDS[kind].make(seed).text for kind in ("kernels", "networks") for seed in range(30)]
    return [
        *(path.read_text("utf-8") for path in _files("tir")),
        *(it for it in made if len(it) < _MOST_BYTES),
    ]


def _schedules():
    return [
        f"# {_program_of(path).relative_to(_ROOT)}\n{path.read_text('utf-8')}" for path in _files("sched")
    ]


def _tables():
    exported = 'Name;ID;Lower;Upper;Size;Alignment\r\n"a;b";x;0;4;96.0;32\r\n;total;2;2;0;\r\nc;y;1;9;8;1\r\n'
    return [*(path.read_text("utf-8") for path in _files("csv")), exported]


class Reader(NamedTuple):
    read: Callable
    samples: Callable[[], list[str]]

    def check(self, data):
        from tirc.errors import TircError
        from tirc.report.diagnostics import show_diagnostic
        from tirc.syntax import decode_source

        try:
            self.read(decode_source("input", data))
        except TircError as error:
            show_diagnostic(error.diagnostic, 80)


READERS = {
    "tir": Reader(read_program, _programs),
    "sched": Reader(read_schedule, _schedules),
    "csv": Reader(read_lifetimes, _tables),
}


def mutated(text, others, rng):
    """`text` with one word or line changed, often to one from `others`."""
    other = rng.choice([text, rng.choice(others)])
    if rng.random() < 0.25:
        lines, line = text.split("\n"), rng.choice(other.split("\n")).strip()
        at = rng.randrange(len(lines))
        indented = re.match(r"\s*", lines[at])[0] + line
        lines[at : at + 1] = rng.choice([[], [indented], [indented, lines[at]], [f"    {lines[at]}"]])
        return "\n".join(lines)
    words = re.findall(_WORD, text) or ["x"]
    at = rng.choice([at for at, it in enumerate(words) if it[0].isalnum() or it[0] == '"'] or [0])
    alike = [it for it in re.findall(_WORD, other) if _class_of(it) == _class_of(words[at])] or _ODD
    words[at] = rng.choice(
        [*rng.choices(alike, k=4), rng.choice(_ODD), rng.choice(_SHAPES).format(words[at])]
    )
    return "".join(words)


def _class_of(word):
    return word[0].isdigit(), word[0].isalpha(), word[0] == '"', "." in word


@click.command()
@click.argument("kind", type=click.Choice(READERS))
@click.option("--seconds", type=click.IntRange(1), default=300, help="How long to search.")
@click.option("--seed", type=click.IntRange(1), default=1, help="Of the mutations.")
def main(kind, seconds, seed):
    """Fuzz the reader of KIND. It stops at the first fault, and saves the input in the current folder."""
    import atheris

    reader = READERS[kind]
    with atheris.instrument_imports(include=["tirc.syntax", "tirc.schedule.script", "tirc.packing.table"]):
        samples = reader.samples()
        reader.check(samples[0].encode())

    def mutate(data, most, number):
        rng = random.Random(number)
        if rng.random() < 0.2:
            return atheris.Mutate(data, most)
        return mutated(data.decode(errors="replace"), samples, rng).encode()[:most]

    with tempfile.TemporaryDirectory() as corpus:
        for number, text in enumerate(samples):
            Path(corpus, str(number)).write_text(text, "utf-8")
        flags = [f"-max_total_time={seconds}", f"-seed={seed}", f"-max_len={_MOST_BYTES}", "-timeout=30"]
        atheris.Setup(
            [sys.argv[0], corpus, "-verbosity=0", "-print_final_stats=1", *flags],
            reader.check,
            custom_mutator=mutate,
        )
        atheris.Fuzz()


if __name__ == "__main__":
    main()
