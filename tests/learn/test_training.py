"""The training loop, and the files of weights that it leads to."""

import copy
from pathlib import Path

import pytest

from beamcli import BeamcliError, open_cache
from beamcli.dataset.identity import record_of
from beamcli.provenance.training_record import check_record, records_in

torch = pytest.importorskip("torch")
from beamcli.learn import Simulator, load_weights, minimise, save_weights  # noqa: E402
from beamcli.policies.training.optimisation import _adam_step, _muon_step  # noqa: E402


@pytest.mark.parametrize("shape", [(40, 64), (64, 40)])
def test_muon_steps_as_pytorchs_does_in_bfloat16(shape):
    generator = torch.Generator().manual_seed(0)
    ours = torch.randn(shape, generator=generator)
    start, theirs, momentum = ours.clone(), ours.clone(), torch.zeros(shape)
    muon = torch.optim.Muon([theirs], 0.1, 0.02)
    for _ in range(3):
        ours.grad = theirs.grad = torch.randn(shape, generator=generator)
        muon.step()
        _muon_step(ours, momentum, 0.1)
    assert (ours - theirs).norm() < 0.03 * (theirs - start).norm()


def test_adam_steps_as_pytorchs_does():
    ours, theirs, momentum, mean_square = torch.ones(9), torch.ones(9), *torch.zeros(2, 9)
    adam = torch.optim.Adam([theirs], 0.1, (0.9, 0.99))
    for step, gradient in enumerate(torch.randn(3, 9, generator=torch.Generator()), 1):
        ours.grad = theirs.grad = gradient
        adam.step()
        _adam_step(ours, momentum, mean_square, step, 0.1)
    torch.testing.assert_close(ours, theirs)


def train(network, path):
    simulator = Simulator(path)
    minimise(network, lambda: network(simulator.draw(4).read([[0, 9]])).square().mean(), 1)


def overlaps(weights, path):
    with open_cache(path) as cache:
        return [check_record(record, record_of(cache), "", True) for record in records_in(weights)]


def test_weights_record_every_training_set_that_they_met(parts):
    network, file = torch.nn.Sequential(torch.nn.Linear(2, 1)), Path("net.pt")
    train(network, parts[0])
    save_weights(copy.deepcopy(network[0]), file)
    assert (overlaps(file, parts[0]), overlaps(file, parts[1])) == ([True], [False])
    assert set(torch.load(file, weights_only=True)) == {"weight", "bias"}

    load_weights(fine_tuned := torch.nn.Linear(2, 1), file)
    save_weights(fine_tuned, "again.pt")
    assert Path("again.pt").read_bytes() == file.read_bytes()
    train(fine_tuned, parts[1])
    save_weights(fine_tuned, file)
    assert sorted(overlaps(file, parts[0])) == sorted(overlaps(file, parts[1])) == [False, True]


def test_a_users_own_loop_names_its_simulator(parts):
    save_weights(torch.nn.Linear(2, 1), "net.pt", Simulator(parts[1]))
    assert overlaps(Path("net.pt"), parts[1]) == [True]


def test_a_file_without_a_record_still_loads():
    saved, network = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1)
    torch.save(saved.state_dict(), "old.pt")
    load_weights(network, "old.pt")
    assert torch.equal(network.weight, saved.weight)
    assert not records_in(Path("old.pt"))


def test_weights_replace_no_file_of_another_kind():
    Path("train.h5").write_text("A week of measurements.")
    torch.save({"readings": torch.ones(9, 2), "weights": torch.ones(9)}, "data_set.pt")
    for path in (Path("train.h5"), Path("data_set.pt")):
        before = path.read_bytes()
        with pytest.raises(BeamcliError, match="a file of weights"):
            save_weights(torch.nn.Linear(2, 1), path)
        assert path.read_bytes() == before
