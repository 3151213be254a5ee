from beamcli.dataset.sources import open_source
from beamcli.readers.source import Arrays

__all__ = ["Arrays", "open_source"]
