import shutil
import subprocess
import sys

import pytest

from tirc.cli.completion import answer


@pytest.fixture
def complete(monkeypatch, capfd):
    def ask(line):
        monkeypatch.setenv("COMP_WORDS", line)
        monkeypatch.setenv("COMP_CWORD", str(line.count(" ")))
        assert answer("bash_complete") == 0
        return [it.removeprefix("plain,") for it in capfd.readouterr().out.split()]

    return ask


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("tirc low", ["lower"]),
        ("tirc lowr --dif", []),
        ("tirc lower --help --stop-a", ["--stop-after"]),
        ("tirc lower -s - --diagnostics g", ["github"]),
        ("tirc lower ma", ["file,ma"]),
        ("tirc check a.tir ", ["file,"]),
        ("tirc run a.tir --inputs ", ["file,"]),
        ("tirc lower --dump-dir d", ["dir,d"]),
        ("tirc opt -p flatten,simp", ["flatten,simplify"]),
        ("tirc lower --stop-after flat", ["flatten"]),
        ("tirc passes simp", ["simplify"]),
        ("tirc run --target hasw", ["haswell"]),
        ("tirc run --target = hasw", ["haswell"]),
        ("tirc run --target cuda : sm_90", ["sm_90"]),
        ("tirc tensorize --use dot_16x4_v", ["dot_16x4_vnni"]),
        ("tirc tensorize --block ", []),
    ],
)
def test_words_complete(complete, line, words):
    assert complete(line) == words


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_runs_the_script(tirc, folder):
    program = folder / "tirc"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tirc "$@"\n')
    program.chmod(0o755)
    script = f"""{tirc("completion bash").stdout}
        COMP_WORDS=(tirc opt -p simp) COMP_CWORD=3
        _tirc_completion ./tirc && echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "simplify\n"
