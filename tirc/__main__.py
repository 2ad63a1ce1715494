"""`python -m tirc` is the `tirc` command."""

from tirc.cli import main

main()
