"""A stand-in for `cuda.bindings.driver` that runs kernels on the CPU.

It takes the LLVM IR from which the PTX was made, after it has been optimized for the GPU, gives the NVVM
intrinsics bodies, and compiles that for this machine. So it tests all but LLVM's last step, and the device.
Like a GPU, it stops at an access that is not as aligned as it claims.
"""

import ctypes
import enum
import re
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import llvmlite.binding as llvm
import numpy as np

from tirc.backend.cuda import nvptx

_DECLARED = re.compile(r"^declare .*?(void|i32|\{.*\}) @llvm\.nvvm\.([\w.]+)\((.*)\).*$", re.M)
_ACCESS = re.compile(
    r"^  (?:%\S+ = load|store) .*, (ptr(?: addrspace\(\d\))?) (%[\w.]+), align (\d+).*$", re.M
)
_KERNEL = re.compile(r"^define ptx_kernel void @(\w+)\((.*)\) .*#(\d+).*$", re.M)
_TYPE = r"ptr addrspace\(\d\)|<2 x half>|\w+"
_ELEMENTS = {"f16": "half", "bf16": "bfloat", "f32": "float", "s8": "i8", "u8": "i8", "s32": "i32"}
_SIZES = {"f16": 2, "bf16": 2, "f32": 4, "s8": 1, "u8": 1, "s32": 4}
_HELPERS = """
declare i32 @emu_shuffle(i32, i32, i32, i32, i32)
declare void @emu_aligned(ptr, i32)
declare void @emu_barrier(i32)
declare void @emu_copy(ptr, ptr, i32, i32)
declare void @emu_wait_for_copies()
declare void @emu_move_tile(ptr, ptr, i32, i32, i32, i32)
declare void @emu_multiply(ptr, ptr, ptr)
""" + "".join(f"declare i32 @emu_{it}_{axis}()\n" for it in ("tid", "ctaid") for axis in "xyz")
_RED_ZONE = 256
_RUBBISH = 0xCD


@cache
def _runtime():
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("threads.c"), f"{folder}/threads.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", source, "-o", library], check=True)
        llvm.load_library_permanently(library)
        return ctypes.CDLL(library)


def _types(params):
    """The types in a list of parameters, without their attributes."""
    plain = re.sub(r"(?<!addrspace)\([^()]*(\([^()]*\)[^()]*)*\)", "", params)
    return [re.match(_TYPE, it.strip())[0] for it in plain.split(",") if it.strip()]


def _spilled(name, types, first):
    """Lines that lay the parameters from `first` on, of these types, side by side at %name."""
    yield f"%{name} = alloca [16 x i32], align 32"
    for at, type_ in enumerate(types):
        yield f"%{name}{at} = getelementptr i32, ptr %{name}, i32 {at}"
        yield f"store {type_} %p{first + at}, ptr %{name}{at}"


def _returned(result):
    """Lines that return the registers at %held."""
    for at, type_ in enumerate(_types(result.strip("{ }"))):
        yield f"%at{at} = getelementptr i32, ptr %held, i32 {at}"
        yield f"%v{at} = load {type_}, ptr %at{at}"
        yield f"%r{at + 1} = insertvalue {result} {f'%r{at}' if at else 'poison'}, {type_} %v{at}, {at}"
    yield f"ret {result} %r{at + 1}"


def _product(name, result, types):
    operand, total = {"f16": ("f16",) * 2, "f32": ("f16", "f32"), "bf16": ("bf16", "f32")}.get(
        name[-1], (name[-1], "s32")
    )
    each = (len(types) - len(_types(result.strip("{ }")))) // 2
    for part, kind, start, stop in (
        ("a", operand, 0, each),
        ("b", operand, each, 2 * each),
        ("held", total, 2 * each, None),
    ):
        widen = {"s": "sitofp", "u": "uitofp"}.get(kind[0], "fpext")
        yield from _spilled(part, types[start:stop], start)
        yield f"%{part}.n = load <8 x {_ELEMENTS[kind]}>, ptr %{part}"
        yield f"%{part}.w = {widen} <8 x {_ELEMENTS[kind]}> %{part}.n to <8 x double>"
        yield f"%{part}.d = alloca <8 x double>"
        yield f"store <8 x double> %{part}.w, ptr %{part}.d"
    yield "call void @emu_multiply(ptr %a.d, ptr %b.d, ptr %held.d)"
    yield "%sum = load <8 x double>, ptr %held.d"
    yield "%single = fptrunc <8 x double> %sum to <8 x float>"
    narrow = {"s32": "fptosi <8 x double> %sum", "f16": "fptrunc <8 x float> %single"}.get(
        total, "bitcast <8 x float> %single"
    )
    yield f"%new = {narrow} to <8 x {_ELEMENTS[total]}>"
    yield f"store <8 x {_ELEMENTS[total]}> %new, ptr %held"
    yield from _returned(result)


def _body(name, result, types):
    pointers = [f"{it} %p{at}" for at, it in enumerate(types)]
    match name:
        case ["read", "ptx", "sreg", register, axis]:
            return [f"%v = call i32 @emu_{register}_{axis}()", "ret i32 %v"]
        case ["barrier", *_]:
            return ["call void @emu_barrier(i32 0)", "ret void"]
        case ["shfl", "sync", mode, "i32"]:
            number = ["idx", "up", "down", "bfly"].index(mode)
            return [f"%v = call i32 @emu_shuffle(i32 {number}, {', '.join(pointers)})", "ret i32 %v"]
        case ["cp", "async", "wait", "all"]:
            return ["call void @emu_wait_for_copies()", "ret void"]
        case ["cp", "async", _, "shared", "global", size, *partial]:
            length = "%p2" if partial else size
            return [
                f"call void @emu_copy({pointers[0]}, {pointers[1]}, i32 {size}, i32 {length})",
                "ret void",
            ]
        case ["wmma", _, "mma", *_]:
            return _product(name, result, types)
        case ["wmma", _, action, _, layout, "stride", kind, _]:
            flags = f"i32 {_SIZES[kind]}, i32 {int(layout == 'col')}, i32 {int(action == 'store')}"
            move = f"call void @emu_move_tile(ptr %held, {pointers[0]}, {pointers[-1]}, {flags})"
            return [
                *_spilled("held", types[1:-1], 1),
                move,
                *(["ret void"] if action == "store" else _returned(result)),
            ]
    raise NotImplementedError(name)


def _defined(declaration):
    result, name, params = declaration.groups()
    types = _types(params)
    formals = ", ".join(f"{it} %p{at}" for at, it in enumerate(types))
    return "\n".join(
        [f"define {result} @emu.{name}({formals}) {{", *_body(name.split("."), result, types), "}"]
    )


def _thunk(name, params):
    """A function that takes a kernel's parameters as cuLaunchKernel does."""
    types = _types(params)
    yield f"define void @{name}.thunk(ptr %all) {{"
    for at, type_ in enumerate(types):
        yield f"%slot{at} = getelementptr ptr, ptr %all, i32 {at}"
        yield f"%at{at} = load ptr, ptr %slot{at}"
        yield f"%p{at} = load {type_}, ptr %at{at}"
    yield f"call void @{name}({', '.join(f'{it} %p{at}' for at, it in enumerate(types))})"
    yield "ret void\n}"


def _for_host(text):
    thunks = [line for name, params, _ in _KERNEL.findall(text) for line in _thunk(name, params)]
    text = _DECLARED.sub(_defined, text).replace("@llvm.nvvm.", "@emu.")
    text = _ACCESS.sub(r"  call void @emu_aligned(\1 \2, i32 \3)\n\g<0>", text)
    text = re.sub(r"^target .*$|ptx_kernel|syncscope\(\S+\)|\btail(?= call)", "", text, flags=re.M)
    text = re.sub(r"external (.*addrspace\(3\) global) \[0 x i8\]", r"internal \1 [262144 x i8] undef", text)
    text = re.sub(r"^(attributes #\d+ = ).*$", r"\1{ nounwind }", text, flags=re.M)
    return "\n".join([text, _HELPERS, *thunks])


class _Module:
    def __init__(self, text):
        _runtime()
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name(), features=llvm.get_host_cpu_features().flatten(), opt=1, jit=True
        )
        module = llvm.parse_assembly(_for_host(text), llvm.create_context())
        module.verify()
        self.engine = llvm.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()
        bounds = dict(re.findall(r'^attributes #(\d+) = .*"nvvm.reqntid"="([\d,]+)"', text, re.M))
        self.blocks = {name: [*map(int, bounds[it].split(","))] for name, _, it in _KERNEL.findall(text)}
        self.dynamic = set(re.findall(r"^@(\w+)_shared = external", text, re.M))


class Driver:
    """One GPU. `calls` lists the names of the calls that it has had."""

    CUresult = enum.IntEnum(
        "CUresult",
        "CUDA_SUCCESS CUDA_ERROR_INVALID_VALUE CUDA_ERROR_OUT_OF_MEMORY CUDA_ERROR_NO_DEVICE "
        "CUDA_ERROR_INVALID_CONTEXT CUDA_ERROR_MISALIGNED_ADDRESS CUDA_ERROR_LAUNCH_TIMEOUT",
        start=0,
    )
    CUdevice_attribute = enum.Enum(
        "CUdevice_attribute",
        [
            f"CU_DEVICE_ATTRIBUTE_{it}"
            for it in (
                "COMPUTE_CAPABILITY_MAJOR",
                "COMPUTE_CAPABILITY_MINOR",
                "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
            )
        ],
    )
    CUfunction_attribute = enum.Enum(
        "CUfunction_attribute", "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"
    )
    CUpointer_attribute = enum.Enum("CUpointer_attribute", "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL")

    def __init__(self, patch, attributes=(9, 0, 227 << 10), memory=1 << 30):
        """`patch` is pytest's monkeypatch, through which it takes the place of the real one."""
        self.attributes, self.memory, self.has_device = attributes, memory, True
        self.calls, self.blocks, self.sources = [], {}, {}
        self._depth, self._allowed, self._events = 0, {}, []
        to_ptx = nvptx.ptx

        def recording(text, device):
            self.sources[(ptx := to_ptx(text, device)).encode() + b"\0"] = str(nvptx.optimized(text, device))
            return ptx

        patch.setattr(nvptx, "ptx", recording)
        patch.setattr("tirc.backend.cuda.driver.import_module", lambda _: self)

    def __getattr__(self, name):
        action = object.__getattribute__(self, f"_{name}")

        def call(*args):
            self.calls.append(name)
            if not self._depth and not re.match("cuInit|cuDevice|cuCtxPush", name):
                return self.CUresult.CUDA_ERROR_INVALID_CONTEXT, None
            result = action(*args)
            if isinstance(result, self.CUresult):
                return (result, None) if name in ("cuMemAlloc", "cuPointerGetAttribute") else (result,)
            return (self.CUresult.CUDA_SUCCESS, *([] if result is None else [result]))

        return call

    def _owns(self, address, size=1):
        return any(
            start <= address and address + size <= start + it for start, (it, _) in self.blocks.items()
        )

    def _cuInit(self, flags):
        return None if self.has_device else self.CUresult.CUDA_ERROR_NO_DEVICE

    def _cuDeviceGet(self, ordinal):
        return ordinal

    def _cuCtxGetDevice(self):
        return 0

    def _cuDeviceGetName(self, length, device):
        return b"Emulated GPU".ljust(length, b"\0")

    def _cuDeviceGetAttribute(self, key, device):
        return self.attributes[key.value - 1]

    def _cuDevicePrimaryCtxRetain(self, device):
        return "context"

    def _cuCtxPushCurrent(self, context):
        self._depth += 1

    def _cuCtxPopCurrent(self):
        self._depth -= 1
        return "context"

    def _cuCtxSynchronize(self):
        for start, (size, room) in self.blocks.items():
            at = start - room.ctypes.data
            assert (room[:at] == _RUBBISH).all() and (room[at + size :] == _RUBBISH).all(), "a stray write"

    def _cuMemAlloc(self, size):
        if not 0 < size <= self.memory:
            return self.CUresult.CUDA_ERROR_OUT_OF_MEMORY if size else self.CUresult.CUDA_ERROR_INVALID_VALUE
        room = np.full(size + 3 * _RED_ZONE, _RUBBISH, np.uint8)
        start = (room.ctypes.data // _RED_ZONE + 2) * _RED_ZONE
        self.blocks[start] = size, room
        return start

    def _cuMemFree(self, address):
        del self.blocks[address]

    def _cuPointerGetAttribute(self, key, address):
        return 0 if self._owns(address) else self.CUresult.CUDA_ERROR_INVALID_VALUE

    def _copy(self, target, source, size, on_device):
        assert (self._owns(target, size), self._owns(source, size)) == on_device
        ctypes.memmove(target, source, size)

    def _cuMemcpyHtoD(self, *args):
        self._copy(*args, (True, False))

    def _cuMemcpyDtoH(self, *args):
        self._copy(*args, (False, True))

    def _cuMemcpyDtoD(self, *args):
        self._copy(*args, (True, True))

    def _cuModuleLoadData(self, image):
        return _Module(self.sources[image])

    def _cuModuleUnload(self, module):
        pass

    def _cuModuleGetFunction(self, module, name):
        assert name.decode() in module.blocks
        return module, name.decode()

    def _cuFuncSetAttribute(self, function, key, value):
        assert value <= self.attributes[2]
        self._allowed[function] = value

    def _cuLaunchKernel(self, function, *args):
        (module, name), grid, block, (shared, stream, params, extra) = function, args[:3], args[3:6], args[6:]
        assert min(grid) > 0 and list(block) == module.blocks[name] and stream == extra == 0
        assert bool(shared) == (name in module.dynamic) and shared <= self._allowed.get(function, 48 << 10)
        entry, triple = module.engine.get_function_address(f"{name}.thunk"), ctypes.c_int * 3
        fault = _runtime().launch(
            ctypes.c_void_p(entry), ctypes.c_void_p(params), triple(*grid), triple(*block)
        )
        return [None, self.CUresult.CUDA_ERROR_MISALIGNED_ADDRESS, self.CUresult.CUDA_ERROR_LAUNCH_TIMEOUT][
            fault
        ]

    def _cuEventCreate(self, flags):
        return []

    def _cuEventRecord(self, event, stream):
        event[:] = [time.perf_counter()]

    def _cuEventSynchronize(self, event):
        pass

    def _cuEventElapsedTime(self, start, end):
        return (end[0] - start[0]) * 1000

    def _cuEventDestroy(self, event):
        pass
