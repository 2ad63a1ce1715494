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


@pytest.fixture
def program(folder):
    (folder / "tirc").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m tirc "$@"\n')
    (folder / "tirc").chmod(0o755)


@pytest.mark.skipif(not shutil.which("fish"), reason="needs fish")
def test_fish_keeps_the_option_before_a_path(tirc, folder, program):
    (folder / "my_kernels.py").touch()
    script = f"""set PATH $PWD $PATH; {tirc("completion fish").stdout}
        complete -C 'tirc run --lib=my_k'; complete -C 'tirc run --lib my_k'
    """
    words = subprocess.check_output(["fish", "--no-config", "-c", script], text=True).split()
    assert words == ["--lib=my_kernels.py", "my_kernels.py"]


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_bash_runs_the_script(tirc, folder, program):
    script = f"""{tirc("completion bash").stdout}
        COMP_WORDS=(tirc opt -p simp) COMP_CWORD=3
        _tirc_completion ./tirc && echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "simplify\n"
