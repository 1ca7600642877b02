"""Starts sooner than `python -m bench breadth`, which imports all the suites."""

import sys

from bench.breadth.command import main

main(sys.argv[1:])
