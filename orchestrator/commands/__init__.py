"""The command line: `app`, and a module for each command."""

from orchestrator.packages import prefer_own_packages

prefer_own_packages()
