"""Sizes past which input is refused, before it is held in memory. docs/data.md lists them."""

LINE_CHARACTERS = 10_000_000
DOCUMENT_BYTES = 1_000_000_000
NESTING = 100
SECONDS = 1_000_000
WINDOWS = 1000
FIELD_VALUES = 100
STEPS = 1_000_000
ARRAY_VALUES = 2**30
RATED_CLIPS = 10_000_000
