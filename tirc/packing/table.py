"""Lifetimes as a CSV table, with the columns id, lower, upper, size and optionally alignment."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from tirc.errors import Source, Span, TircError, note
from tirc.packing.problem import Block, lower_bound, peak_of
from tirc.packing.solve import pack

_REQUIRED: Final = ("id", "lower", "upper", "size")
_DELIMITERS: Final = ",;\t"
#: Packing is all that was asked for, so it may take some seconds.
_EFFORT: Final = 25
_LISTED: Final = 8


class Row(NamedTuple):
    cells: dict[str, str]  # by column, in lower case
    block: Block
    span: Span


class Table(NamedTuple):
    columns: list[str]
    rows: list[Row]

    def with_offsets(self, offsets: Sequence[int]) -> str:
        """The table as CSV, with an offset column in place of any that it had."""
        text = io.StringIO()
        columns = [column for column in self.columns if column and column != "offset"]
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow([*columns, "offset"])
        for row, offset in zip(self.rows, offsets, strict=True):
            writer.writerow([*(row.cells.get(column, "") for column in columns), offset])
        return text.getvalue()


def pack_table(source: Source, capacity: int | None) -> str:
    """The table with an offset for each row. Raises TircError if they are not found within `capacity`."""
    table = read_table(source)
    blocks = [row.block for row in table.rows]
    packing = pack(blocks, capacity, _EFFORT if capacity is None else 1)
    if capacity is None or packing.height <= capacity:
        return table.with_offsets(packing.offsets)
    if (peak := lower_bound(blocks)) > capacity:
        raise _overflow(table, capacity)
    verdict = "it is proved that none exists" if packing.floor > capacity else "one may still exist"
    message = f"no packing into {capacity} was found, and {verdict}"
    raise TircError(
        message, hint=f"at most {peak} is alive at once, and the best packing takes {packing.height}"
    )


def _overflow(table: Table, capacity: int) -> TircError:
    peak, when = peak_of([row.block for row in table.rows])
    alive = [row for row in table.rows if row.block.start <= when < row.block.stop]
    largest = sorted(alive, key=lambda row: -row.block.size)[:_LISTED]
    cause = f"{len(alive)} rows that take {peak} are alive at {when}"
    return TircError(
        f"it is proved that no packing fits {capacity}: {cause}",
        largest[0].span,
        notes=[note(f"this one takes {row.block.size}", row.span) for row in largest[1:]],
        hint=f"raise the capacity to {peak} or more, or shorten a lifetime",
    )


def read_table(source: Source) -> Table:
    """The header is the first row that names the four columns, and shows which delimiter is in use."""
    for delimiter in _DELIMITERS:
        records = _records(source, delimiter)
        for cells, span in records:
            columns = [cell.lower() for cell in cells]
            if all(name in columns for name in _REQUIRED):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise TircError(f"two columns are called {repeated[0]}", span)
                return Table(columns, _rows(columns, records))
    first_line = Span(source, 0, len(source.text.partition("\n")[0]))
    hint = "start the table with the line id,lower,upper,size"
    raise TircError("no row names the columns id, lower, upper and size", first_line, hint=hint)


def _records(source: Source, delimiter: str) -> Iterator[tuple[list[str], Span]]:
    """The rows that are not empty."""
    text = io.StringIO(source.text)
    start = 0
    try:
        for record in csv.reader(text, delimiter=delimiter, skipinitialspace=True):
            span = Span(source, start, start + len(source.text[start : text.tell()].rstrip()))
            start = text.tell()
            if any(cells := [cell.strip() for cell in record]):
                yield cells, span
    except csv.Error as error:
        raise TircError(f"this is not a CSV table: {error}", Span(source, start, start + 1)) from None


def _rows(columns: list[str], records: Iterator[tuple[list[str], Span]]) -> list[Row]:
    rows: dict[str, Row] = {}
    for record, span in records:
        if any(record[len(columns) :]):
            raise TircError(f"this row has {len(record)} cells, but the header has {len(columns)}", span)
        cells = dict(zip(columns, record, strict=False))
        lower, upper, size = (_number(cells, column, span) for column in _REQUIRED[1:])
        align = _number(cells, "alignment", span) if cells.get("alignment") else 1
        if upper < lower:
            raise TircError(f"this lifetime ends at {upper}, before it starts at {lower}", span)
        if size < 0 or align < 1:
            raise TircError("a size must be at least 0, and an alignment at least 1", span)
        if (name := cells.get("id", "")) in rows:
            raise TircError(
                f"two rows have the id {name!r}", span, notes=[note("the first is here", rows[name].span)]
            )
        if "total" in name.lower() and len(rows) > 1 and size == sum(it.block.size for it in rows.values()):
            raise TircError("this row is the total of those above it", span, hint="remove it, or rename it")
        rows[name] = Row(cells, Block(lower, upper, size, align), span)
    return list(rows.values())


def _number(cells: dict[str, str], column: str, span: Span) -> int:
    cell = cells.get(column, "")
    try:
        return int(cell.removesuffix(".00").removesuffix(".0"))
    except ValueError:
        hint = "write whole numbers in plain digits, with no separators, decimals or exponents"
        raise TircError(
            f"the {column} is {repr(cell) if cell else 'missing'}, not a whole number", span, hint=hint
        ) from None
