"""Short ways to write and plan programs of temporaries."""

import re
from textwrap import dedent

from tests.support import kernel, transform
from tirc.passes.base import Context
from tirc.passes.compute_in_place import ComputeInPlace
from tirc.passes.share_storage import ShareStorage


def program(body, params="X: 16, Y: 16"):
    """`a = new` allocates 16 int32s, and `a <- b` fills `a` from `b` in a way that cannot work in place."""
    body = re.sub(r"= new$", '= T.alloc_buffer((16,), "int32")', dedent(body), flags=re.M)
    body = re.sub(
        r"^( *)(\w+) <- (\w+)$", r"\1for i in range(16):\n\1    \2[i] = \3[15 - i] + 1", body, flags=re.M
    )
    return kernel(params, body)


def planned(text, *, share=None, context=None, **inputs):
    """The program after both passes, which must keep its results, and its plan."""
    share, context = share or ShareStorage(), context or Context()
    module = transform(text, ComputeInPlace(), share, context=context, **inputs)
    return module, share.describe(module, context)


def height(text, scope="global", **options):
    return planned(text, **options)[1][scope].bytes
