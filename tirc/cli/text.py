"""The commands that work on text alone: `fmt` and `diff`."""

from __future__ import annotations

import click

from tirc import syntax
from tirc.cli.common import command, for_each, is_folder, read, write
from tirc.cli.streams import stderr, stdout
from tirc.driver.files import write_text
from tirc.errors import Diagnostic, Source, Span


@command("tirc fmt softmax.tir", "tirc fmt -i *.tir tensorize", "tirc fmt --check tensorize")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("-i", "--in-place", is_flag=True, help="Rewrite each file that is not in canonical form.")
@click.option("--check", is_flag=True, help="Change nothing: show the differences, and exit with 1 if any.")
@click.option("-o", "--output", metavar="FILE", help="Write here, and only on success.")
def fmt(files: tuple[str, ...], in_place: bool, check: bool, output: str | None) -> bool:
    """Print programs in canonical form, with their comments.

    A folder stands for the .tir files in it, at any depth.
    """
    if in_place + check + (output is not None) > 1:
        click.get_current_context().fail("give only one of --in-place, --check and --output")
    if output is not None and (len(files) > 1 or is_folder(files[0])):
        click.get_current_context().fail("--output takes one FILE; to rewrite several, use --in-place")

    def format_one(file: str) -> bool:
        source = read(file)
        text = syntax.format_source(source)
        if (file == "-" and not check) or not (in_place or check):
            write(text, "-" if output is None else output)
        elif text != source.text and in_place:
            write_text(file, text)
        elif text != source.text:
            _report_unformatted(source, text)
            return True
        return False

    return for_each(files, format_one)


def _report_unformatted(source: Source, text: str) -> None:
    """The error points at the first character that would change."""
    from tirc.report.matching import common_prefix

    start = common_prefix(source.text.rstrip("\n"), text)
    span = Span(source, start, start + 1)
    stderr.report(Diagnostic("error", "this file is not in canonical form", span, hint="run `tirc fmt -i`"))
    stderr.show_diff(source.text, text, source.name, f"{source.name}, formatted")


@command("tirc diff matmul.tir dense.tir  # exits with 1", "tirc fmt softmax.tir | tirc diff softmax.tir -")
@click.argument("a")
@click.argument("b")
def diff(a: str, b: str) -> bool:
    """Compare two programs in canonical form.

    Layout, comments and spellings make no difference. It exits with 1 if they differ.
    """
    sources = read(a), read(b)
    old, new = (str(syntax.parse(source)) for source in sources)
    if old != new:
        stdout.show_diff(old, new, sources[0].name, sources[1].name)
    return old != new
