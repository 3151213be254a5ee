"""The former home of these names, until their callers have moved."""

from beamcli.dataset.locations import has_latest, latest_cache

__all__ = ["has_latest", "latest_cache"]
