from beamcli.readers.scenario import Scenario, Station, UserBlock  # noqa: F401
