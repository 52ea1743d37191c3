"""The only code that imports Ray."""

import os

from orchestrator.packages import prefer_own_packages

prefer_own_packages()  # A worker imports this first.

# Ray reads these when it is imported.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
