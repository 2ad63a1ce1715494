"""`tirc examples`: copies out the programs that the manual and the help use. The wheel holds them."""

from __future__ import annotations

import os
from pathlib import Path

import click

from tirc.cli.common import command
from tirc.cli.streams import stderr, stdout
from tirc.driver.files import explaining, replacing
from tirc.errors import note

_PACKAGE = Path(__file__).parents[1]


@command("tirc examples", "tirc examples playground")
@click.argument("folder", metavar="[DIR]", default="examples")
def examples(folder: str) -> None:
    """Copy the example programs into a folder.

    The folder is ./examples, unless you name another. A file that is already there is left as it is.
    """
    shipped = next(it for it in (_PACKAGE / "examples", _PACKAGE.parent / "examples") if it.is_dir())
    files = [it for it in sorted(shipped.rglob("*")) if it.is_file() and it.parent.name != "__pycache__"]
    written = 0
    for file in files:
        target, content = Path(folder, file.relative_to(shipped)), file.read_bytes()
        with explaining("write", str(target)):
            if not os.path.lexists(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                with replacing(str(target)) as copy:
                    copy.write(content)
                written += 1
            elif not target.is_file() or target.read_bytes() != content:
                stderr.report(note(f"kept {target}, which differs from tirc's"))
    stdout.line(f"wrote {written} of {len(files)} files; {Path(folder, 'README.md')} lists them")
