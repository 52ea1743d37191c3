"""Where a log is, and which of its files hold what."""
