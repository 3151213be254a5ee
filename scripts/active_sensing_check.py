"""`active-sensing` on the problem of Sohrabi, Jiang, Cui and Yu, beside their published results.

64 antennas receive 14 pilots over one Rayleigh path within 60 degrees of broadside. The probes have
constant modulus, only magnitudes are read, and the score is the squared error of the angle. The
network is the built-in one. Two things differ from the built-in policy: its belief knows the range
of angles, and its loss is about the angle and not the beam.

Usage: python scripts/active_sensing_check.py [STEPS]
"""

import math
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import beamcli
from beamcli.learn import Batch, Simulator
from beamcli.policies import training
from beamcli.policies.rivals.probing.active_sensing import ActiveSensing, Belief
from beamcli.radio.array import AntennaArray

ANTENNAS, PILOTS, LINKS, WIDEST_RAD = 64, 14, 40_000, math.radians(60)
# By the SNR per antenna in dB: the squared error in rad^2 of their LSTM with probes of constant
# modulus, from figure 5 of their paper.
PUBLISHED = {0: 0.084, 10: 0.0142, 20: 0.0019}
# Direction g of the policy's grid advances the phase by g / 128 turns an element.
SINES = (torch.arange(2 * ANTENNAS) / ANTENNAS + 1) % 2 - 1
IN_RANGE = SINES.abs() < math.sin(WIDEST_RAD) + 1 / ANTENNAS


class AngleBelief(Belief):
    """A belief that knows the range of angles."""

    def update(self, probes: Tensor, readings_dbm: Tensor) -> None:
        super().update(probes, readings_dbm)
        chances = (self.chances + 1e-9) * IN_RANGE
        self.chances = chances / chances.sum(1, keepdim=True)


def simulate(network: torch.nn.Module, batch: Batch, angles_rad: Tensor) -> tuple[Tensor, Tensor]:
    """Each link's squared error, and the cross-entropy of its beliefs, later ones weighing more."""
    belief, entropy = AngleBelief(network, len(batch)), torch.zeros(len(batch))
    targets = (1 - (SINES - angles_rad.sin()[:, None]).abs() * ANTENNAS).clamp(min=0)
    for pilot in range(1, PILOTS + 1):
        probes = belief.probes(1)
        belief.update(probes, batch.read(probes))
        entropy -= 3 * pilot**2 / PILOTS**3 * (targets * (belief.chances + 1e-12).log()).sum(1)
    return (belief.chances.float() @ SINES.asin() - angles_rad).square(), entropy


def rayleigh_links(path: Path, seed: int) -> Tensor:
    """Write a cache of such links, in which a path's mean power is 30 dBm, and give the angles."""
    random = np.random.default_rng(seed)
    angles_rad = random.uniform(-WIDEST_RAD, WIDEST_RAD, LINKS)
    gains = random.normal(size=(LINKS, 2)).view(complex) / math.sqrt(2)
    steering = AntennaArray((ANTENNAS, 1)).steering(np.sin(angles_rad)[:, None] * [1, 0])
    beamcli.prepare(gains * steering, path, axes="users,antennas", beams=128, codebook="dft")
    return torch.tensor(angles_rad).float()


def main(steps: int = 1100) -> None:
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        train, test = Path("train.h5"), Path("test.h5")
        train_rad, test_rad = rayleigh_links(train, 0), rayleigh_links(test, 1)
        problem = Simulator(train, thermal_dbm=20, horizon=PILOTS).problem
        tests = {snr: Simulator(test, thermal_dbm=20, transmit_dbm=20 + snr) for snr in PUBLISHED}

    class AngleSensing(ActiveSensing):
        def loss(self, simulator: training.Simulator) -> Tensor:
            """One network serves every SNR."""
            batch = simulator.draw(128, level_db=8)
            errors, entropy = simulate(self.network, batch, train_rad[batch.rows])
            return (entropy + 10 * errors).mean()

    started = time.process_time()
    network = AngleSensing(problem, steps).network.float()
    print(f"{steps} steps of training took {time.process_time() - started:.0f} s of one core.")
    print("| SNR (dB) | `active-sensing` | Their LSTM |\n| --- | --- | --- |")
    for snr, simulator in tests.items():
        parts = torch.arange(LINKS).split(500)
        errors = torch.cat(
            [simulate(network, simulator.links(rows), test_rad[rows])[0] for rows in parts]
        )
        ours = f"{errors.mean():.4f} ± {errors.std() / math.sqrt(LINKS):.4f}"
        print(f"| {snr} | {ours} | {PUBLISHED[snr]} |")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
