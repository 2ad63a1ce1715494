"""The ways to make a case into a function: for this processor, for another one under qemu, or for a GPU."""

import re
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest

import tirc
from tests.cuda.emulator import Driver
from tests.library import support as library
from tirc.backend.arguments import bind_arguments
from tirc.backend.library.names import Scope
from tirc.backend.llvm import Target, statements
from tirc.backend.llvm.target import Caches
from tirc.backend.models import signature
from tirc.errors import TircError
from tirc.ir import PrimFunc

_SMALL_CACHES = Caches(l1=256, l2=4096, l3=65536)
#: One of each instruction set that this machine has. The usual ones are named more often.
LOCAL_TARGETS = ["host"] * 4 + [
    name
    for name in (
        *["avx2", "x86-64", "aarch64"] * 2,
        *("x86-64-v2", "sandybridge", "alderlake", "avx512", "cascadelake", "aarch64-dotprod"),
    )
    if Target.named(name).features <= Target.host().features
]


class Unsupported(Exception):
    """The case cannot be built or called in this way."""


class Build(NamedTuple):
    opt: int
    threads: int
    target: str = "host"
    #: With tiny caches and no least work for a thread, so that a small program is treated as a large one.
    #: For a GPU, it is the threaded interpreter in place of the emulator.
    is_eager: bool = False

    def __str__(self):
        return f"-O{self.opt} --threads {self.threads} --target {self.target}{' (eager)' * self.is_eager}"


def function(case, module, build, constants, expected):
    """For the interpreter if there is no build. `expected` has the shapes of a graph's results."""
    options = {"schedule": case.schedule, "strict_float": case.strict_float, "constants": constants}
    if build is None:
        return tirc.compile(module, interpret=True, libs=case.libs(), **options)
    options |= {"opt": build.opt, "threads": build.threads, "target": build.target}
    if build.target.startswith("cuda"):
        return _on_a_gpu(module, options | {"interpret": build.is_eager and not case.is_large})
    target = Target.named(build.target)
    with ExitStack() as stack:
        if build.is_eager:
            stack.enter_context(
                patch.object(Target, "named", lambda _: replace(target, caches=_SMALL_CACHES))
            )
            stack.enter_context(patch.object(statements, "_WORTH_THREADS", 0))
        if target.architecture != Target.host().architecture:
            return _under_qemu(module, options, expected)
        return tirc.compile(module, cache=False, libs=case.libs(), **options)


def _refuse_externs(module):
    if re.search(r'call_(pure_)?extern\("\w+", "(?!tirc\.)|call_(dps_)?packed', str(module)):
        raise Unsupported


def _on_a_gpu(module, options):
    _refuse_externs(module)
    with pytest.MonkeyPatch.context() as patches:
        Driver(patches)
        return tirc.compile(module, cache=False, **options)


def _under_qemu(module, options, expected):
    _refuse_externs(module)
    main, folder = module.main(), tempfile.TemporaryDirectory()
    tirc.build(module, Path(folder.name, "it.o"), **options)
    entry = main if isinstance(main, PrimFunc) else signature(main)

    def call(*args):
        passed, scope = iter(args), Scope()
        every = [options["constants"].get(it.name) for it in entry.params]
        every = [next(passed) if it is None else it for it in every]
        if not all(isinstance(it, np.ndarray) and it.flags.c_contiguous for it in every):
            raise Unsupported
        known = dict(zip(entry.params, every, strict=True)) | bind_arguments(module, entry, every)
        names = {var: scope.add(var.name) for var in (*entry.params, *entry.sizes)}
        values = {name: known[var] for var, name in names.items()}
        results = [] if entry is main else [name for name in expected if re.fullmatch(r"out\d+", name)]
        values |= {name: np.zeros_like(expected[name]) for name in results}
        with folder:
            message, after = library.call(folder.name, values, target=options["target"])
        if message != "success":
            raise TircError(message)
        for var, array in zip(entry.params, every, strict=True):
            if names[var] in after:
                array[...] = after[names[var]]
        return tuple(after[name] for name in results)

    return call
