"""Sizes past which input is refused. docs/reference/promises.md states them for users."""

MAX_BATCH_ROWS = 10_000
MAX_MESSAGE_BYTES = 4 << 20
MAX_INPUTS = 2_048
MAX_CLASSES = 64
MAX_CATEGORIES = 256
MAX_ORIGINS = 4_096
MAX_BATCH_VALUES = 1 << 21  # rows times inputs
MAX_WAITING_BYTES = 256 << 20  # in memory; a service has its own bound, on disk
MAX_PRODUCERS = 100_000
MAX_SEQUENCE_GAPS = 64
MAX_BOOKMARK_BYTES = 256
PUBLIC_BLOCK_LABELS = 16
MAX_EXPLAINED_INPUTS = 256
MAX_EXPLAINED_ROWS = 100  # in one call
MAX_NAME_LENGTH = 64
MAX_MODEL_BYTES = 256 << 20
MAX_GENERATIONS = 1_000_000
MAX_GENERATION_BYTES = 1 << 20
MAX_REVISION_ROWS = 1_000  # of a sample, as it is sent
MAX_SITES = 2_000  # at one node
MAX_SERIES_INPUTS = 64  # to forecast or to watch with
MAX_OUTPUTS = 16  # targets times horizons
MAX_HORIZON_STEPS = 1_440
MAX_OPEN_PERIODS = 50_000  # of readings and labels that can still be joined, or corrected, by time
