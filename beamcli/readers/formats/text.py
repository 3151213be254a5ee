from beamcli.readers.tables import Table, read_table  # noqa: F401
