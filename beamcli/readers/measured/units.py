"""Whether a table's powers are linear or in decibels, which is never guessed."""

from beamcli.errors import BeamcliError, unknown

# No radio reads this far from 0 dB, so such a value is a marker, a time or a mistake.
MAX_DECIBELS = 400.0
_IS_LINEAR = {"linear": True, "lin": True, "mw": True, "db": False, "dbm": False, "dbi": False}


def is_linear(unit: str | None, stated: str, source: object, remedy: str) -> bool:
    """Settle the unit from what the user gave and what the file `stated`. They must agree."""
    if unit is not None and unit not in _IS_LINEAR:
        raise unknown("unit", unit, _IS_LINEAR)
    claims = {_IS_LINEAR[name] for name in (unit, stated) if name in _IS_LINEAR}
    if not claims:
        raise BeamcliError(
            f"{source} does not say whether its powers are linear or in dB. {remedy}"
        )
    if len(claims) > 1:
        raise BeamcliError(f"{source} gives its unit as {stated}, not {unit}. Leave the unit out.")
    return claims.pop()
