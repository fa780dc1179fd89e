#!/usr/bin/env python3
"""`fleetsearch search`: find the M, N and K at which this machine's GPUs multiply fastest."""

import sys

from fleetsearch.cli.app import main

if __name__ == "__main__":
    main(["search", *sys.argv[1:]])
