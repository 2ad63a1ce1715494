"""The command that shows and clears the user's cache: `cache`."""

from __future__ import annotations

import click

from tirc import cache as store
from tirc.cli.common import command
from tirc.cli.streams import stdout
from tirc.driver.files import explaining


@command("tirc cache", "tirc cache --clear")
@click.option("--clear", is_flag=True, help="Remove every entry.")
def cache(clear: bool) -> None:
    """Show or clear the cache of compiled code.

    It prints the folder, and how full it is.
    """
    for entry in store.entries() if clear else ():
        with explaining("remove", entry.path):
            store.remove(entry)
    sizes = [entry.size for entry in store.entries()]
    stdout.line(store.folder())
    used = f"{sum(sizes) / 2**20:.1f} of {store.MAX_BYTES >> 20} MiB"
    stdout.line(f"{len(sizes):,} of {store.MAX_ENTRIES:,} entries, {used}")
