"""Runs a built library from a C program, on this machine or under qemu-user."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support import arguments, assert_equal_arrays, interpret
from tirc.backend.arguments import bind_arguments
from tirc.backend.llvm import Target
from tirc.cli.golden import capture
from tirc.syntax import parse

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
_CPUS = {"aarch64": "max", "riscv64": "rv64,v=true,vlen=128,vext_spec=v1.0"}

# Each array ends at a page that cannot be touched, and so does the arena, which starts out dirty.
_PRELUDE = r"""
#define _DEFAULT_SOURCE
#include "it.h"
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

static void *guarded(size_t size) {
    size_t page = 65536, whole = (size + page - 1) / page * page;
    char *start = mmap(NULL, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + whole, page, PROT_NONE)) abort();
    return memset(start + whole - size, 0xA5, size);
}
void *load(size_t size) {
    void *data = guarded(size);
    if (fread(data, 1, size, stdin) != size) abort();
    return data;
}
"""


def build(*arguments):
    status, _, stderr = capture(["build", *map(str, arguments)])
    assert status == 0, stderr


def tools(target):
    """The C compiler for `target`, and what runs its programs. Skips the test if either is missing."""
    architecture = Target.named(target).architecture
    if platform.system() != "Linux":
        pytest.skip("needs Linux")
    if architecture == platform.machine():
        if not Target.named(target).features <= Target.host().features:
            pytest.skip(f"this machine cannot run {target}")
        compiler, runner = "cc", []
    else:
        compiler = f"{architecture}-linux-gnu-gcc"
        runner = [f"qemu-{architecture}", "-cpu", _CPUS.get(architecture, "max")]
    if missing := [tool for tool in (compiler, *runner[:1]) if not shutil.which(tool)]:
        pytest.skip(f"needs {' and '.join(missing)}")
    return compiler, runner


def shell(*command, folder, stdin=b""):
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True, timeout=300, check=False)
    assert done.returncode == 0, f"{command} gave {done.returncode}:\n{done.stderr.decode(errors='replace')}"
    return done.stdout


def run_c(folder, source, *files, target="host", stdin=b"", flags=("-static", "-pthread")):
    """What a C program prints. It is linked with `files`."""
    compiler, runner = tools(target)
    Path(folder, "main.c").write_text(source)
    shell(compiler, "-std=c99", *STRICT, "main.c", *files, *flags, "-o", "main", folder=folder)
    return shell(*runner, "./main", folder=folder, stdin=stdin)


def formals(folder, function):
    """The names of the parameters of a function in it.h."""
    text = Path(folder, "it.h").read_text()
    listed = re.search(rf"^\w+ {function}\((.*?)\);", text, re.M | re.S)[1]
    return [] if listed == "void" else re.findall(r"(\w+)(?:,|$)", listed)


def call(folder, values, *files, target="host", spare=0):
    """Calls it.o with arrays and numbers by name, in an arena of just the size that it asks for.

    Gives the message of its status, and the arrays afterwards.
    """
    names = formals(folder, "it_run")[:-2]
    arrays = {name: values[name] for name in names if isinstance(values[name], np.ndarray)}

    def passed(some):
        return [f"a_{name}" if name in arrays else repr(values[name] + 0) for name in some]

    lines = [
        *(f"void *a_{name} = load({array.nbytes});" for name, array in arrays.items()),
        f"size_t size = it_arena_bytes({', '.join(passed(formals(folder, 'it_arena_bytes')))}) + {spare};",
        f"int status = it_run({', '.join([*passed(names), 'guarded(size)', 'size'])});",
        *(f"fwrite(a_{name}, 1, {array.nbytes}, stdout);" for name, array in arrays.items()),
        "fputs(it_message(status), stdout);",
    ]
    source = _PRELUDE + "int main(void) {\n" + "\n".join(lines) + "\nreturn 0;\n}\n"
    stdin = b"".join(array.tobytes() for array in arrays.values())
    output, after = run_c(folder, source, "it.o", *files, target=target, stdin=stdin), {}
    for name, array in arrays.items():
        after[name] = np.frombuffer(output[: array.nbytes], array.dtype).reshape(array.shape)
        output = output[array.nbytes :]
    return output.decode(), after


def undefined(folder, file, target="host"):
    """The symbols that an object leaves to the linker."""
    nm = tools(target)[0].removesuffix("gcc").removesuffix("cc") + "nm"
    return {line.split()[-1] for line in shell(nm, "-u", file, folder=folder).decode().splitlines()}


def built(folder, text, *flags, target="host"):
    """Builds it.o, and gives the text of its header."""
    tools(target)
    Path(folder, "program.tir").write_text(text)
    build(Path(folder, "program.tir"), "--target", target, "-o", Path(folder, "it.o"), *flags)
    return Path(folder, "it.h").read_text()


def check(folder, text, *flags, target="host", tolerance=0, spare=0, **inputs):
    """Builds a kernel, which must then do what the interpreter does. Gives its header."""
    header, module = built(folder, text, *flags, target=target), parse(text)
    func, args = module.entry(), arguments(module, **inputs)
    values = {var.name: value for var, value in bind_arguments(module, func, args).items()}
    values |= {param.name: arg for param, arg in zip(func.params, args, strict=True)}
    message, after = call(folder, values, target=target, spare=spare)
    assert message == "success"
    expected = [it for it in interpret(module, **inputs) if isinstance(it, np.ndarray)]
    assert_equal_arrays(expected, after.values(), tolerance=tolerance)
    return header
