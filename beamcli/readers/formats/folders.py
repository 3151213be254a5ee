from beamcli.readers.files import File  # noqa: F401
