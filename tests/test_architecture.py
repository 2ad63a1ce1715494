"""Holds the packages to their order, and start-up to its budget of imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
#: A package imports only those before it.
ORDER = [
    "errors",
    "cache",
    "progress",
    "ir",
    "syntax",
    "arith",
    "analysis",
    "schedule",
    "packing",
    "passes",
    "backend",
    "driver",
    "report",
    "cli",
]
#: The only packages that may import each library.
USERS = {
    "lark": {"syntax"},
    "islpy": {"arith", "analysis"},
    "llvmlite": {"backend"},
    "rich": {"report", "cli"},
    "click": {"cli"},
    "tvm": set(),
}
HEAVY = {"numpy", "ml_dtypes", "llvmlite", "rich", "islpy"}
FILES = sorted((ROOT / "tirc").rglob("*.py"))


def imported(path):
    """Every dotted name that the file imports, at any depth."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def loaded_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True, check=True
    )
    return set(done.stderr.split())


def test_packages_import_only_those_before_them():
    faults = []
    for path in FILES:
        package = path.relative_to(ROOT / "tirc").parts[0].removesuffix(".py")
        if package in ("__init__", "__main__"):
            continue
        allowed = ["__version__", *ORDER[: ORDER.index(package) + 1]]
        for name in imported(path):
            top, *rest = name.split(".")
            if (top == "tirc" and (not rest or rest[0] not in allowed)) or package not in USERS.get(
                top, {package}
            ):
                faults.append(f"{path.relative_to(ROOT)} imports {name}")
    assert faults == []


def test_each_file_states_its_contract_and_stays_short():
    texts = {str(path.relative_to(ROOT)): path.read_text("utf-8") for path in FILES}
    assert [name for name, text in texts.items() if not text.startswith(('"""', 'r"""'))] == []
    assert [name for name, text in texts.items() if text.count("\n") > 600] == []


def test_help_loads_nothing_heavy():
    assert loaded_by("from tirc.cli.app import invoke\nassert invoke(['--help']) == 0") & HEAVY == set()


def test_importing_the_package_loads_nothing_else():
    assert {name for name in loaded_by("import tirc") if name.startswith("tirc")} == {"tirc"}


@pytest.mark.parametrize("example", ["matmul", "blur", "softmax"])
def test_lowering_an_ordinary_kernel_loads_nothing_heavy(example):
    loaded = loaded_by(
        f"from tirc.cli.app import invoke\nassert invoke(['lower', 'examples/{example}.tir']) == 0"
    )
    assert "tirc.passes" in loaded and loaded & HEAVY == set()
