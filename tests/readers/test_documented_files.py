"""The example tables of docs/guides/data.md are read as that page says."""

import re
from pathlib import Path

from beamcli.radio.array import AntennaArray
from beamcli.readers.measured.patterns import read_patterns
from beamcli.readers.measured.weights import read_weights
from tests.readers.reading import prepared

PAGE = Path(__file__).parents[2] / "docs/guides/data.md"


def test_the_examples_are_read(tmp_path):
    paths = [tmp_path / f"{name}.csv" for name in ("sweeps", "patterns", "weights")]
    examples = re.findall(r"```csv\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    for path, text in zip(paths, examples, strict=True):
        path.write_text(text)
    sweeps = prepared(paths[0], unit="dbm")
    assert (sweeps.rewards_dbm.shape, sweeps.position_m[1, 0]) == ((2, 3), 0.5)
    assert read_patterns(paths[1])[1].argmax(axis=0).tolist() == [0, 2]
    assert read_weights(paths[2], AntennaArray((4, 1)))[1, 1] == 0.5j
