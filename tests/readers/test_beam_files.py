"""Pattern tables and weights."""

import numpy as np
import pytest
from scipy.io import savemat

from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from beamcli.readers import beam_files
from beamcli.readers.beam_files import read_patterns
from beamcli.settings.preparing import PrepareSettings
from tests.readers.reading import prepared, refusal

HEADER = "angle_deg,beam_0_db,beam_1_db\n"
WEIGHTS = [[1, 0.5 - 0.5j, -1j], [1, -0.25, 0.5j]]
THREE, EIGHT = AntennaArray((3, 1)), AntennaArray((8, 1))


def read_weights(path, array, axes=None, **settings):
    settings |= {"antennas": array.elements, "weights": path, "weights_axes": axes}
    return beam_files.read_weights(path, array, PrepareSettings.of(settings))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "beams.csv"


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "120,-10,10\n60,0,-20",
        "Beam 1 (dBi);Angle (°);Beam 0 (dBi)\n-20;60,0;0\n10;120,0;-10",
        "index,angle_deg,beam_0_linear,beam_1_linear\n1,60,1,0.01\n2,120,0.1,10",
    ],
)
def test_patterns_come_in_db_by_ascending_angle(path, text):
    path.write_text(text, encoding="utf-8")
    angles_deg, gains_db, _ = read_patterns(path)
    assert angles_deg.tolist() == [60, 120]
    np.testing.assert_allclose(gains_db, [[0, -20], [-10, 10]])


def test_an_exact_null_lies_100_db_under_the_peak(path):
    path.write_text("angle_deg,beam_0_linear\n60,10\n120,0")
    assert read_patterns(path)[1].tolist() == [[10], [-90]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("angle_deg,beam_0,beam_1\n60,1,2\n120,2,1", "beam_0_linear"),
        ("angle_deg,beam_0_db,beam_1_linear\n60,1,2\n120,2,1", "several series"),
        ("angle,beam_0_linear\n60,1\n120,-3", "line 3"),
        (HEADER + "60,1,2\n120,,1", "line 3"),
        (HEADER + "60,1,2\n60,2,1", "60 more than once"),
        (HEADER + "60,1,2", "two or more"),
        (HEADER + "-60,1,2\n60,2,1", "90 - a"),
        (HEADER + "0,1,2\n3.14,2,1", "in degrees"),
        ("theta,beam_0_db\n60,1\n120,2", "needs the columns angle_deg"),
        ("60,0,-20\n120,-10,10", "needs the columns angle_deg"),
    ],
)
def test_an_ambiguous_or_faulty_pattern_table_is_refused(path, text, cause):
    path.write_text(text)
    message = refusal(read_patterns, path)
    assert cause in message
    assert path.name in message


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5-0.5j,-1j\n1,-0.25,0.5j",
        "1 + 0i,0.5 - 0.5i,0 - 1i\n1 + 0i,-0.25 + 0i,0 + 0.5i",
        "beam,antenna_0,antenna_1,antenna_2\n0,1,0.5-0.5j,-1j\n1,1,-0.25,0.5j",
        "beam_0,beam_1\n1,1\n0.5-0.5j,-0.25\n-1j,0.5j",
        "1,1\n0.5-0.5j,-0.25\n-1j,0.5j",
        "1;0,5-0,5j;-1j\n1;-0,25;0,5j",
    ],
)
def test_weights_as_people_write_them(path, text):
    path.write_text(text)
    assert read_weights(path, THREE).tolist() == WEIGHTS


def test_weights_as_numpy_saves_them(tmp_path):
    np.save(tmp_path / "a.npy", WEIGHTS)
    np.savetxt(tmp_path / "b.csv", WEIGHTS, delimiter=",")
    np.savetxt(tmp_path / "c.txt", WEIGHTS)
    savemat(tmp_path / "d.mat", {"weights": WEIGHTS, "carrier": 28e9})
    for path in tmp_path.iterdir():
        assert read_weights(path, THREE).tolist() == WEIGHTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,1j\n0,0\n1,1", "beam 1"),
        ("1,1j\n1,nan", "row 2"),
        ("1,1j\n1,(0.5)", "'(0.5)'"),
        ("1,1j\n1,half", "'half'"),
        ("ns3::UniformPlanarArray\nNumRows,1\nNumColumns,2\n2", "an ns-3 codebook"),
        ("antenna_0,antenna_1,antenna_3\n1,1j,1", "a column for each antenna"),
        ("0,1,1j\n1,1,-1j", "looks like an index"),
        ("0,1\n1,0", "antenna_0"),
        ("re_0,im_0,re_1,im_1\n1,0,0,1", "several series"),
        (",".join(["1j"] * 5000), "past the limit"),
    ],
)
def test_faulty_weights_are_refused(path, text, cause):
    path.write_text(text)
    assert cause in refusal(read_weights, path, AntennaArray((2, 1)))


@pytest.mark.parametrize("suffix", [".csv", ".npy"])
def test_a_square_table_is_read_only_if_symmetric_or_as_told(tmp_path, suffix):
    def saved(values):
        path = tmp_path / f"square{suffix}"
        (np.save if suffix == ".npy" else np.savetxt)(path, values)
        return path

    steered = paper_codebook(EIGHT, 8).weights
    for values in (steered, steered.T):
        assert "ambiguous. Give --weights-axes" in refusal(read_weights, saved(values), EIGHT)
    np.testing.assert_allclose(read_weights(saved(steered), EIGHT, "beams,antennas"), steered)
    np.testing.assert_allclose(read_weights(saved(steered.T), EIGHT, "antennas,beams"), steered)
    fourier = np.fft.fft(np.eye(8))
    np.testing.assert_allclose(read_weights(saved(fourier), EIGHT), fourier)


def test_the_default_array_never_turns_a_table(tmp_path):
    np.save(path := tmp_path / "a.npy", paper_codebook(EIGHT, 16).weights)
    assert "set --antennas, or --weights-axes" in refusal(prepared, None, weights=path)


STEERED = paper_codebook(EIGHT, 5).weights
NOT_WEIGHTS = {
    "halves": (np.hstack([STEERED.real, STEERED.imag]), "real and imaginary parts"),
    "in turn": (STEERED.view(float), "real and imaginary parts"),
    "degrees": (np.angle(STEERED, deg=True) % 360, "phases"),
    "radians": (np.angle(STEERED), "phases"),
}


@pytest.mark.parametrize("elements", [8, 16])
@pytest.mark.parametrize(("values", "cause"), NOT_WEIGHTS.values(), ids=NOT_WEIGHTS)
def test_real_numbers_that_stand_for_complex_ones_are_refused(path, values, cause, elements):
    np.savetxt(path, values, delimiter=",")
    message = refusal(read_weights, path, AntennaArray((elements, 1)))
    assert cause in message
    assert ("--weights-unit rad" if cause == "phases" else "such as 0.5-0.5j") in message


def test_weights_that_are_truly_real_are_read(path):
    path.write_text("1,1,1,1\n1,-1,1,-1\n1,0,0,0")
    assert read_weights(path, AntennaArray((4, 1)))[1].tolist() == [1, -1, 1, -1]


def test_patterns_in_other_layouts_are_told_what_is_wanted(tmp_path):
    savemat(tmp_path / "patterns.mat", {"az": [0, 1], "pattern": np.eye(2)})
    (tmp_path / "sector_00.csv").write_text("pan_rad,snr_mean\n-2.7,5.7\n-2.4,8.4")
    for path in (tmp_path, *tmp_path.iterdir()):
        assert "angle_deg, beam_0_db, beam_1_db" in refusal(read_patterns, path)


@pytest.mark.parametrize("header", ["", "Ant{}", "Element-{} phase (deg)", "w[{}]"])
@pytest.mark.parametrize(("unit", "other"), [("deg", "rad"), ("rad", "deg")])
def test_phases_become_weights(path, header, unit, other):
    phases_deg = 45.0 * np.outer([-3, 0, 1], np.arange(8)) % 360
    rows = [list(row) for row in (phases_deg if unit == "deg" else np.radians(phases_deg))]
    if header:
        names = ["label", "angle", *(header.format(antenna + 1) for antenna in range(8))]
        rows = [names, *([f"dft{beam}", 10 * beam, *row] for beam, row in enumerate(rows))]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    expected = np.exp(1j * np.radians(phases_deg))
    np.testing.assert_allclose(read_weights(path, EIGHT, weights_unit=unit), expected, atol=1e-12)
    assert "--weights-unit" in refusal(read_weights, path, EIGHT)
    assert f"--weights-unit {unit}" in refusal(read_weights, path, EIGHT, weights_unit=other)
    assert read_weights(path, EIGHT, weights_unit=other, insist=True).shape == (3, 8)


def test_phases_beside_amplitudes_are_not_read_as_phases_alone(path):
    path.write_text("ant0_amp,ant0_phase,ant1_amp,ant1_phase\n1,0,0.5,90\n1,0,0.5,180\n1,0,1,0")
    assert "several series" in refusal(read_weights, path, AntennaArray((2, 1)), weights_unit="deg")
