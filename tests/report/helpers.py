"""Making small runs' data, reading a report's files, and changing a stored run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from beamcli import prepare
from beamcli.files import digest_of


def sweeps(path, seed=0, **settings):
    Path(path).parent.mkdir(exist_ok=True)
    np.save(path, np.random.default_rng(seed).uniform(1, 30, (40, 8)))
    return prepare(path, **{"unit": "dbm"} | settings).path


def figure(ending, folder="report"):
    (path,) = Path(folder, "figures").glob(f"*{ending}.png")
    return path


def numbers(png):
    return pd.read_csv(png.with_suffix(".csv"))


def summary(folder="report"):
    """summary.csv at each run's horizon."""
    rows = pd.read_csv(Path(folder, "summary.csv"))
    return rows[rows.step == rows.horizon]


def legend(drawing):
    (box,) = drawing.legends
    texts = [text.get_text() for text in box.get_texts()]
    return dict(zip(texts, box.legend_handles, strict=True))


def rewrite(run, change):
    """Apply `change` to the contents of run.json, as if an older release had written that."""
    path = run.folder / "run.json"
    stored = json.loads(path.read_text())
    change(stored)
    del stored["checksum"]
    path.write_text(json.dumps(stored | {"checksum": digest_of(stored)}))
