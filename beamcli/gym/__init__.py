"""beamcli's tasks as Gymnasium environments. Importing this registers `BeamAlignment-v0`."""

from beamcli.errors import BeamcliError

try:
    import gymnasium
except ImportError:
    raise BeamcliError(
        "beamcli.gym needs Gymnasium: in beamcli's folder, run pip install '.[gym]'."
    ) from None

gymnasium.register(
    "BeamAlignment-v0",
    entry_point="beamcli.gym.environments:BeamAlignment",
    vector_entry_point="beamcli.gym.environments:BeamAlignmentVector",
)
