"""Draw the README's pictures into docs/pictures. Each is a report's figure on the bundled city.

python scripts/draw_pictures.py
"""

import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

import beamcli

PICTURES = Path(__file__).resolve().parents[1] / "docs" / "pictures"

# For each picture: the figure, the keywords of `prepare`, and those of `run`. The rivals' settings
# are those of the leaderboards in configs/.
STUDIES: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "regret": (
        "cumulative_regret",
        {},
        {
            "algo": [
                "pr-bayes",
                "gp-ucb:optimism=2.25,length=0.6,misfit_db=0",
                "pr-greedy",
                "two-stage:spacing=1.4,fine_pulls=3",
            ],
            "repeats": 1,
        },
    ),
    "probing": (
        "within_1db_against_horizon",
        {"antennas": 64, "beams": 128, "codebook": "dft"},
        {
            "algo": [
                "pr-probe",
                "binary-search:tilt=1",
                "hiepm",
                "gp-ucb:optimism=3,length=0.7,misfit_db=0.5",
            ],
            "task": "probe",
            "thermal_dbm": -87,
            "horizon": [14, 18, 24, 32],
            "repeats": 1,
        },
    ),
    "site": (
        "n_regret_over_users",
        {},
        {
            "algo": [
                "pr-site",
                "pr-bayes",
                "fingerprint:neighbours=16,lift_db=20,reach=0.5,optimism=1.5,deviation_db=8",
                "fml:cell_m=20,spacing=1.4,explore=0",
            ],
            "task": "site",
            "position_error_m": 5,
            "horizon": 10,
        },
    ),
    "tracking": (
        "gap_over_time",
        {},
        {
            "algo": ["pr-track", "pr-greedy:forget=0.85", "sliding-ucb"],
            "task": "track",
            "speed_mps": 15,
            "limit": 500,
            "repeats": 1,
        },
    ),
}


def main() -> None:
    for name, (figure, radio, study) in STUDIES.items():
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            beamcli.run(data=beamcli.prepare(**radio).path, **study)
            policies = [spec.partition(":")[0] for spec in study["algo"]]
            beamcli.write_report(label={policy: policy for policy in policies})
            (drawn,) = Path("report/figures").glob(f"*_{figure}.png")
            shutil.copy(drawn, PICTURES / f"{name}.png")


if __name__ == "__main__":
    main()
