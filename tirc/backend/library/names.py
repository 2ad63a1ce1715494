"""Users' names as identifiers of C and C++, and their text as comments."""

from __future__ import annotations

import re
import unicodedata
from typing import Final

_KEYWORDS: Final = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return
    co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct
    switch template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile while xor xor_eq
"""
#: What compilers and the common headers define as macros, and what the header itself calls.
_PREDEFINED: Final = """
    BUFSIZ EDOM EOF ERANGE FILE I INFINITY NAN NULL assert complex errno free i386 imaginary linux main malloc
    noreturn offsetof stderr stdin stdout unix
"""
_TAKEN: Final = frozenset((_KEYWORDS + _PREDEFINED).split())
#: Names of types, and of limits such as INT8_MAX.
_STANDARD: Final = re.compile(
    r"(u?int\w*|size|ptrdiff|w?char\d*|max_align)_t|[A-Z][A-Z0-9_]{2,}_(MAX|MIN|WIDTH)|M_[A-Z0-9_]+"
)


def is_identifier(name: str) -> bool:
    """Whether both languages let a program declare this name."""
    return name.isascii() and name.isidentifier() and name not in _TAKEN and not _STANDARD.fullmatch(name)


def plain(name: str) -> str:
    """`name` in ASCII letters, digits and single underscores, with a letter first."""
    letters = (it for it in unicodedata.normalize("NFKD", name) if not unicodedata.combining(it))
    spelled = "".join(f"u{ord(it):04x}" if it.isalnum() and not it.isascii() else it for it in letters)
    word = re.sub(r"[^A-Za-z0-9]+", "_", spelled).strip("_")
    return word if word[:1].isalpha() else f"v{word}"


class Scope:
    """Gives out identifiers that differ from each other, and start with none of `prefixes`."""

    def __init__(self, *prefixes: str) -> None:
        self._prefixes = prefixes
        #: Each name given, with the last number that was added to it.
        self._given: dict[str, int] = {}

    def add(self, wanted: str) -> str:
        stem = plain(wanted)
        if not is_identifier(stem):
            stem = f"{stem}_arg"
        name = stem = f"arg_{stem}" if stem.startswith(self._prefixes) else stem
        while name in self._given:
            self._given[stem] += 1
            name = f"{stem}_{self._given[stem]}"
        self._given[name] = 1
        return name


def printable(text: str) -> str:
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)


def commented(text: str) -> str:
    """One line that neither ends a comment nor starts one, and has no trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", printable(text))
