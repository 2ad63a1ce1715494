"""Every other way to write a form, mapped to the one name that the readers know.

It covers what TVM 0.12 to 0.27 printed or accepted. Forms that are outside the language are here
too, each with what to do instead.
"""

from __future__ import annotations

from typing import Final

#: Dotted prefixes, as written or as an import resolves them. The first that fits is taken.
NAMESPACES: Final = {
    **dict.fromkeys(("T", "Tx", "tir", "tirx", "ty", "tvm.tir", "tvm.tirx", "tvm.tirx.script"), "T"),
    **dict.fromkeys(("tvm.script.tir", "tvm.script.tirx", "tvm.script.ty", "tvm.script.parser.tir"), "T"),
    **dict.fromkeys(("R", "relax", "tvm.relax", "tvm.script.relax"), "R"),
    **dict.fromkeys(("I", "tvm.script.ir", "tvm.script.parser.ir", "tvm.script", "script"), "I"),
}

_FORMS: Final = {
    "I.ir_module": "ir_module",
    "TypeVar": "typing.TypeVar",
    # blocks
    "T.sblock": "T.block",
    "T.sblock_attr": "T.block_attr",
    "T.axis.spatial": "T.axis.S",
    "T.axis.reduce": "T.axis.R",
    # buffers
    "T.Buffer": "T.buffer T.buffer_decl",
    "T.handle": "T.Ptr T.ptr T.buffer_var",
    "T.alloc_scalar": "T.local_scalar",
    # statements
    "T.bind": "T.Bind T.LetStmt",
    "T.ret": "T.Return",
    "T.break_loop": "T.Break",
    "T.continue_loop": "T.Continue",
    "T.iter_var": "T.IterVar",
    "T.var": "T.Var T.SizeVar",
    "T.call_extern": "T.tvm_call_extern",
    # values
    "T.Ramp": "T.ramp",
    "T.Broadcast": "T.broadcast",
    "T.Shuffle": "T.shuffle",
    "T.IntImm": "T.FloatImm",
    "T.abs": "abs T.fabs",
    "T.pow": "T.power pow",
    "T.likely": "T.ignore_loop_partition T.tvm_thread_invariant",
    "T.bitwise_not": "T.BitwiseNot",
    "T.Add": "T.add",
    "T.Sub": "T.subtract",
    "T.Mul": "T.multiply",
    "T.Div": "T.div T.truncdiv",
    "T.FloorDiv": "T.floordiv T.indexdiv",
    "T.FloorMod": "T.floormod T.indexmod",
    "T.truncmod": "T.Mod",
    "T.min": "T.Min min",
    "T.max": "T.Max max",
    "T.And": "T.all",
    "T.Or": "T.any",
    "T.LShift": "T.shift_left",
    "T.RShift": "T.shift_right",
    "T.BitwiseAnd": "T.bitwise_and",
    "T.BitwiseOr": "T.bitwise_or",
    "T.BitwiseXor": "T.bitwise_xor",
    # graph functions
    "R.Any": "R.Object",
    "R.shape": "R.ShapeExpr",
    "R.memory.alloc_tensor": "R.vm.alloc_tensor",
    "R.memory.kill_tensor": "R.memory.kill_storage R.vm.kill_object",
}
FORMS: Final = {other: name for name, others in _FORMS.items() for other in others.split()}

#: Scalar types, in a string or after `T.`.
TYPES: Final = {
    "": "void",
    "boolean": "bool",
    "uint1": "bool",
    "int1": "bool",
    "int": "int32",
    "uint": "uint32",
    "float": "float32",
    "bf16": "bfloat16",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint", "float") for bits in (8, 16, 32, 64)},
}

#: Keyword arguments.
KEYWORDS: Final = {
    **dict.fromkeys(("cond", "constraint"), "condition"),
    **dict.fromkeys(("t", "true_value"), "then"),
    **dict.fromkeys(("f", "false_value"), "otherwise"),
    **dict.fromkeys(("extents",), "shape"),
    **dict.fromkeys(("storage_scope",), "scope"),
    **dict.fromkeys(("data_alignment",), "align"),
    **dict.fromkeys(("type",), "buffer_type"),
    **dict.fromkeys(("begin", "min_val"), "start"),
    **dict.fromkeys(("end", "max_val"), "stop"),
    **dict.fromkeys(("name_hint", "func_name"), "name"),
    **dict.fromkeys(("out_sinfo", "shape"), "out_ty"),
    **dict.fromkeys(("sinfo_args", "type_args"), "ty_args"),
    **dict.fromkeys(("struct_info",), "ty"),
    **dict.fromkeys(("gvar",), "func"),
    **dict.fromkeys(("virtual_device_index", "runtime_device_index", "runtime_device_ind"), "device"),
}

ATTRIBUTES: Final = {"tir.noalias": "tirx.noalias"}

METAPROGRAMMING: Final = "tirc never runs Python: run this in TVM, and give tirc what `.script()` prints"
LEGALIZE: Final = "in TVM, apply relax.transform.LegalizeOps, which makes it a call of a kernel"
CONSTANTS: Final = "make it a parameter, as from_onnx(..., keep_params_in_input=True) and detach_params do"
_EARLIER: Final = "print the module at an earlier stage of TVM's lowering"
_EXTERN: Final = "call a C function with T.call_extern, and pass its library with --lib"

#: Beginnings of names that are outside the language: what they are, and what to do.
_OUTSIDE: Final = {
    "T.meta_var T.macro T.inline T.jit T.constexpr T.meta_class T.static_assert I.meta_var I.pyfunc": (
        "Python metaprogramming",
        METAPROGRAMMING,
    ),
    "T.call_packed T.call_cpacked T.tvm_call_ T.anylist_ T.call_kernel T.call_ffi_kernel": (
        "a call into TVM's run time",
        _EXTERN,
    ),
    "T.tvm_stack_ T.tvm_struct_ T.tvm_tuple T.TVMBackend T.tvm_throw_ T.lookup_param T.isnullptr": (
        "part of TVM's calling convention",
        _EARLIER,
    ),
    "T.call_llvm_ T.llvm_lookup_ T.dp4a": (
        "an intrinsic of one target",
        f"tensorize with one that `tirc intrinsics` lists, or {_EXTERN}",
    ),
    "T.ptx T.cuda T.metal T.nki T.nvshmem T.webgpu T.mma_ T.tvm_bmma_ T.simdgroup_ T.cooperative_tensor_": (
        "an intrinsic of one GPU",
        _EARLIER,
    ),
    "T.CommReducer T.Reduce": (
        "a lowered reduction",
        "write it as a block with a T.axis.reduce axis",
    ),
    "T.handle_add_byte_offset T.ptr_byte_offset": (
        "pointer arithmetic",
        "use T.address_of, or T.decl_buffer with elem_offset=",
    ),
    "T.vscale": ("a scalable vector's length", "use a fixed number of lanes"),
    "T.realize T.prefetch T.load T.store T.block_var T.reduce_axis": (
        "a form from before TVM 0.12",
        "declare memory with T.alloc_buffer, and access it as A[i]",
    ),
    "R.": ("part of a graph function", "write it in an @R.function, which can call this kernel"),
}


def outside(name: str) -> tuple[str, str] | None:
    """What the form `name` is and what to do instead, if it is known to be outside the language."""
    return next((why for starts, why in _OUTSIDE.items() if name.startswith(tuple(starts.split()))), None)
