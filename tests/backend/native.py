"""Native code for a module as it stands, with no pass before the back end."""

from tirc.backend.llvm import Target, jit, loader
from tirc.backend.llvm.unit import Options
from tirc.backend.shim import Externs


def compile_native(module, *, target=None, threads=1, strict_float=False, opt=2):
    options = Options(target or Target.host(), threads, strict_float, opt, Externs())
    return loader.load(jit.kernel_image(module, None, options))
