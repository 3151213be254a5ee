"""The largest inputs that beamcli accepts. Each is checked before memory is set aside for it."""

from beamcli.errors import BeamcliError

MAX_LINKS = 50_000_000
MAX_BEAMS = 4_096
MAX_ANTENNAS = 1_024
MAX_TABLE_VALUES = 2**26
MAX_HORIZON = 1_000_000
MAX_REPEATS = 10_000
MAX_CHECKPOINTS = 100
MAX_ROUTE_POINTS = 2_000_000
MAX_RUNS = 10_000
MAX_CONFIG_BYTES = 2**20

MAX_STATIONS = 10_000
MAX_PATHS = 1_000
MAX_TEXT_BYTES = 2**28
MAX_ARRAY_BYTES = 2**31  # The most that a MATLAB 5 variable can hold.
MAX_FILE_BYTES = 2**32
MAX_UNZIPPED_BYTES = 2**38
MAX_MATRIX_BYTES = 2**38
MAX_CHANNEL_VALUES = 2**23


def check_limit(what: str, amount: int, limit: int) -> None:
    """Raise BeamcliError if `amount` exceeds `limit`. The message starts with `what`."""
    if amount > limit:
        raise BeamcliError(f"{what}: {amount:,} is past the limit of {limit:,}.")
