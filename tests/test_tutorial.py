"""The tutorial, typed into a shell as it is written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.playing import read_csv
from tests.user_policies import DOCS, examples


@pytest.mark.slow
def test_the_tutorial_works_as_written():
    Path("zoom.py").write_text(*examples("tutorial.md"))
    script = f'beamcli() {{ "{sys.executable}" -m beamcli "$@"; }}\n'
    script += "".join(examples("tutorial.md", "sh"))
    done = subprocess.run(["bash", "-e", "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "zoom.py:Zoom:" in Path("tuned.txt").read_text()

    endings = re.findall(r"`(\w+\.pdf)`", (DOCS / "tutorial.md").read_text())
    assert len(endings) == 3
    for ending in endings:
        (figure,) = Path("paper/figures").glob(f"*{ending}")
        with Image.open(figure.with_suffix(".png")) as picture:
            assert round(picture.width / picture.info["dpi"][0], 2) == 3.48
        names = {row["series"] for row in read_csv(figure.with_suffix(".csv"))}
        assert {"Zoom", "GP-UCB", "PR-Bayes"} <= names
