"""The lowered GPU form, run as a GPU would run it, so that the whole path is tested without one.

Each thread is a generator that stops at a barrier, a shuffle or a wmma call. Beside what the plain
interpreter reports, this one finds races, missing barriers, waits that not all threads reach, and
misaligned accesses.

    translation    kernels, and the accesses inside them, as Python
    launches       blocks and warps, and the order in which their threads run
    races          who has touched each element, and since which barrier
    fragments      the wmma calls
"""

from tirc.backend.interpreter.entry import Interpreter
from tirc.backend.interpreter.gpu.translation import GpuProgram
from tirc.backend.interpreter.graphs import GraphInterpreter


class GpuInterpreter(Interpreter):
    translation = GpuProgram


class GpuGraphInterpreter(GraphInterpreter):
    translation = GpuProgram
