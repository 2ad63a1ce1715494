"""What `tirc bench --profile` prints: a model's kernels, the slowest first, against the machine's peaks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from rich.text import Text

from tirc.driver import peaks
from tirc.driver.profile import Row
from tirc.report.tables import duration, show_table

_HEADING = ("kernel", "calls", "time", "share", "GOP/s", "of peak", "GB/s", "of peak")
#: With fewer, the measurement of the peak would be of its call.
_LEAST_BYTES = 1 << 20


def show_profile(rows: Sequence[Row], threads: int, target: str | None) -> Text:
    total = sum(row.seconds for row in rows)
    peak_operations, peak_bytes = cache(peaks.peak_operations), cache(peaks.peak_bytes)

    def rate(amount: int, seconds: float, peak: float) -> tuple[str, str]:
        return f"{amount / seconds / 1e9:.1f}", f"{amount / seconds / peak:.0%}"

    def cells(row: Row) -> tuple[str, ...]:
        arithmetic = traffic = ("-", "-")
        if row.operations and row.seconds:
            ((usual, _),) = row.operations.most_common(1)
            arithmetic = rate(row.operations.total(), row.seconds, peak_operations(usual, threads, target))
        if row.bytes and row.seconds:
            # Each peak takes a measurement, so sizes within a factor of four share one.
            near = 1 << (row.bytes // row.calls).bit_length() // 2 * 2
            traffic = rate(row.bytes, row.seconds, peak_bytes(max(near, _LEAST_BYTES), threads, target))
        share = f"{row.seconds / total:.1%}" if total else "-"
        return row.name, str(row.calls), duration(row.seconds), share, *arithmetic, *traffic

    whole = ("total", str(sum(row.calls for row in rows)), duration(total), "", "", "", "", "")
    return show_table(_HEADING, [*map(cells, rows), whole], "<>>>>>>>")
