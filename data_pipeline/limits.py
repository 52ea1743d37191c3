"""Sizes beyond which input is refused. docs/data.md states them."""

ID_BYTES = 1_000
FIELD_BYTES = 1_000_000
ROW_BYTES = 4_000_000
UNPACKED_BYTES = 100 * 10**9
ARCHIVE_FILES = 100_000
EVENTS = 2_000_000_000
