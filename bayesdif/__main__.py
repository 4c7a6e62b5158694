"""`python -m bayesdif`."""

from bayesdif.cli import main

main()
