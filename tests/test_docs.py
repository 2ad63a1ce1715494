"""The manual's links lead somewhere, its examples run, and it names every option."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest

from tirc.cli.app import COMMANDS, root
from tirc.cli.golden import capture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def run(line):
    """Runs a pipeline of tirc commands, and expands patterns as a shell would."""
    stdout = ""
    for stage in line.split(" | "):
        words = shlex.split(stage, comments=True)[1:]
        arguments = [str(match) for word in words for match in (Path().glob(word) if "*" in word else [word])]
        status, stdout, stderr = capture(arguments, stdout)
        assert status == 0, f"{line}\n{stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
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


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/commands.md",
        "docs/schedules.md",
        "docs/optimizer.md",
        "docs/memory.md",
        "docs/graphs.md",
        "docs/offloading.md",
        "docs/tensorize.md",
    ],
)
def test_commands_succeed(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("tirc ")]
    assert lines
    for line in lines:
        run(line)


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.tir")), ids=lambda path: path.name)
def test_what_an_example_suggests_succeeds(path):
    lines = re.findall(r"^#(?: Try:)? +(tirc .*)", path.read_text("utf-8"), re.M)
    assert lines
    for line in lines:
        run(line)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_python_examples_hold(page):
    code = "\n".join(blocks(page, "python"))
    assert "assert " in code
    exec(code, {})


def test_the_readme_shows_real_output():
    command, _, output = blocks("README.md", "console")[0].partition("\n")
    assert capture(shlex.split(command)[2:]).stderr == output


def test_the_golden_example_passes():
    Path("typo.tir").write_text(blocks("docs/commands.md", "python")[-1])
    Path("typo.tir.expected").write_text(blocks("docs/commands.md", "text")[-1])
    run("tirc test typo.tir")


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_manual(name):
    manual = (ROOT / "docs/commands.md").read_text("utf-8")
    options = [param for param in root.get_command(None, name).params if isinstance(param, click.Option)]
    assert f"`tirc {name} " in manual
    assert [flag for option in options for flag in option.opts if f"`{flag}" not in manual] == []
