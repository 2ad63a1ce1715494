"""The manual's links lead somewhere, its examples run, and it names every option."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import click
import pytest

from tirc.cli.app import COMMANDS, root
from tirc.cli.golden import capture
from tirc.driver.golden import Captured

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
INDEX = ROOT / "examples/README.md"
PROGRAMS = sorted((ROOT / "examples").rglob("*.tir"))


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def relative(path):
    return str(path.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def run(line):
    """Runs a pipeline of tirc commands, and expands patterns as a shell would.

    A comment may say that it `exits with 1`, or that it `needs` something that a test cannot count on.
    """
    command, _, comment = line.partition(" # ")
    if comment.startswith("needs "):
        return None
    done, stages = Captured(0, "", ""), command.split(" | ")
    for number, stage in enumerate(stages, 1):
        program, *words = shlex.split(stage)
        assert program == "tirc", line
        arguments = [
            str(it) for word in words for it in (sorted(Path().glob(word)) if "*" in word else [word])
        ]
        done = capture(arguments, done.stdout)
        assert done.status == int(number == len(stages) and "exits with 1" in comment), (
            f"{line}\n{done.stderr}"
        )
    return done


def commands(text):
    return [line for line in text.replace("\\\n", "").splitlines() if line.startswith("tirc ")]


@pytest.mark.parametrize("page", [*PAGES, INDEX], ids=relative)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=relative)
def test_commands_succeed_and_print_what_is_shown(page):
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S):
        for line in commands(block) if language == "sh" else []:
            run(line)
        for line, shown in re.findall(r"^\$ (tirc .*)\n((?:(?!\$ ).*\n)*)", block, re.M):
            done = capture(shlex.split(line, comments=True)[1:])
            assert done.stderr + done.stdout == shown


def test_the_readme_shows_a_real_diff():
    [block] = [block for block in blocks("README.md", "sh") if block.startswith("tirc examples")]
    shutil.rmtree("examples")
    assert [run(line) for line in commands(block)][-1].stderr == blocks("README.md", "diff")[0]


@pytest.mark.parametrize("name", ["tirc", *COMMANDS])
def test_the_examples_in_help_succeed(name, monkeypatch):
    monkeypatch.chdir("examples")
    examples = (root if name == "tirc" else root.get_command(None, name)).epilog
    assert any(name in line for line in commands(examples))
    assert max(map(len, examples.splitlines())) <= 78
    for line in commands(examples):
        run(line)


@pytest.mark.parametrize("path", [it for it in PROGRAMS if "# Try: " in it.read_text("utf-8")], ids=relative)
def test_what_an_example_suggests_succeeds(path):
    for line in re.findall(r"^#(?: Try:)? +(tirc .*)", path.read_text("utf-8"), re.M):
        run(line)


def test_each_example_is_commented_and_listed():
    assert [it for it in PROGRAMS if not it.read_text("utf-8").startswith("# ")] == []
    linked = {INDEX.parent / link for link in re.findall(r"\]\((.*?)\)", INDEX.read_text("utf-8"))}
    assert [it for it in PROGRAMS if not linked & {it, it.parent}] == []


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_hold(page):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    exec(code, {})


@pytest.mark.skipif(not find_spec("tvm"), reason="needs TVM")
def test_programs_move_between_tvm_and_tirc():
    code = "\n".join(['import sys; sys.modules["torch"] = None', *blocks("docs/tvm.md", "python")])
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


def test_the_golden_example_passes():
    for name, language in (("typo.tir", "python"), ("typo.tir.expected", "text")):
        [text] = [block for block in blocks("docs/commands.md", language) if "tirc check %s" in block]
        Path(name).write_text(text)
    run("tirc test typo.tir")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_manual(name):
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    options = [param for param in root.get_command(None, name).params if isinstance(param, click.Option)]
    assert f"`tirc {name} " in manual
    assert [flag for option in options for flag in option.opts if f"`{flag}" not in manual] == []
