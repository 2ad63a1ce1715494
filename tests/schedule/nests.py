"""Short ways to write a chain of blocks, and to look at the loops that a step leaves."""

from tirc.ir import Block
from tirc.ir.build import int_value
from tirc.schedule.tree import cursors, only


def nest(name, axes, *body, where=None):
    """`axes` reads "i:8 k:3", or "i:1,8,2" for a range. Axis `vi` goes with loop `i`, and `k` or `l` reduces."""
    loops = [axis.split(":") for axis in axes.split()]
    lines = [f"{'    ' * depth}for {var} in range({bounds}):" for depth, (var, bounds) in enumerate(loops)]
    inner = [f"v{var} = T.axis.{'reduce' if var in 'kl' else 'spatial'}({bounds.split(',')[:2][-1]}, {var})" for var, bounds in loops]  # fmt: skip
    inner += [f"T.where({where})"] if where else []
    indent = "    " * len(loops)
    return [*lines, f'{indent}with T.sblock("{name}"):', *(f"{indent}    {it}" for it in (*inner, *body))]


def summed(element, term, start="0"):
    return "with T.init():", f"    {element} = {start}", f"{element} = {element} + {term}"


def program(buffers, *nests, dtype="int32"):
    """`buffers` reads "A:8,8 t:8:float16:shared". Those in capitals are parameters, and the others temporaries."""
    params, lines = [], []
    for name, shape, *rest in (buffer.split(":") for buffer in buffers.split()):
        kind = f'({shape},), "{rest[0] if rest else dtype}"'
        if name.isupper():
            params.append(f"{name}: T.Buffer({kind})")
        else:
            lines.append(f'{name} = T.alloc_buffer({kind}, scope="{rest[1] if rest[1:] else "global"}")')
    lines += [line for lines in nests for line in lines]
    head = ['n = TypeVar("n")', "@T.prim_func", f"def main({', '.join(params)}):"]
    return "\n".join([*head[":n" not in buffers :], *(f"    {line}" for line in lines), ""])


def find(module, name):
    return next(it for it in only(Block, cursors(module.entry())) if it.stmt.name == name)


def extents(module, name):
    """Of the loops around a block. One that is not constant is None."""
    return [int_value(loop.stmt.stop) for loop in find(module, name).loops]


def order(module):
    return [it.stmt.name for it in only(Block, cursors(module.entry()))]
