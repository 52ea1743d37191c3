"""`python -m orchestrator.sweep`, the same command as `pinsweep sweep`."""

import sys

from orchestrator.commands.app import main

if __name__ == "__main__":
    main(["sweep", *sys.argv[1:]])
