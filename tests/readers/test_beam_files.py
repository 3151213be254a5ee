"""Pattern tables and weights."""

import numpy as np
import pytest
from scipy.io import savemat

from beamcli.radio.array import AntennaArray
from beamcli.radio.designs import paper_codebook
from beamcli.readers.measured.patterns import read_patterns
from beamcli.readers.measured.weights import read_weights
from tests.readers.reading import prepared, refusal

HEADER = "angle_deg,beam_0_db,beam_1_db\n"
WEIGHTS = [[1, 0.5 - 0.5j, -1j], [1, -0.25, 0.5j]]
THREE, EIGHT = AntennaArray((3, 1)), AntennaArray((8, 1))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "beams.csv"


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        (HEADER + "120,-10,10\n60,0,-20", None),
        ("Beam 1 (dBi);Angle (°);Beam 0 (dBi)\n-20;60,0;0\n10;120,0;-10", None),
        ("index,angle_deg,beam_0_linear,beam_1_linear\n1,60,1,0.01\n2,120,0.1,10", None),
        ("angle,beam_0,beam_1\n60,1,0.01\n120,0.1,10", "linear"),
        ("60,0,-20\n120,-10,10", "db"),
    ],
)
def test_patterns_come_in_db_by_ascending_angle(path, text, unit):
    path.write_text(text, encoding="utf-8")
    angles_deg, gains_db, _ = read_patterns(path, unit)
    assert angles_deg.tolist() == [60, 120]
    np.testing.assert_allclose(gains_db, [[0, -20], [-10, 10]])


def test_an_exact_null_lies_100_db_under_the_peak(path):
    path.write_text("angle_deg,beam_0_linear\n60,10\n120,0")
    assert read_patterns(path)[1].tolist() == [[10], [-90]]


@pytest.mark.parametrize(
    ("text", "unit", "cause"),
    [
        ("angle_deg,beam_0,beam_1\n60,1,2\n120,2,1", None, "linear or in dB"),
        (HEADER + "60,1,2\n120,2,1", "linear", "as db, not linear"),
        ("angle_deg,beam_0_db,beam_1_linear\n60,1,2\n120,2,1", None, "several series"),
        ("angle,beam_0\n60,1\n120,-3", "linear", "line 3"),
        (HEADER + "60,1,2\n120,,1", None, "line 3"),
        (HEADER + "60,1,2\n60,2,1", None, "60 more than once"),
        (HEADER + "60,1,2", None, "two or more"),
        (HEADER + "-60,1,2\n60,2,1", None, "90 - a"),
        (HEADER + "0,1,2\n3.14,2,1", None, "in degrees"),
        ("theta,beam_0_db\n60,1\n120,2", None, "needs the columns angle_deg"),
        ("\n".join(f"{row},{20 * row},-{row % 3}.5,-1.5" for row in range(9)), "db", "column 2"),
    ],
)
def test_an_ambiguous_or_faulty_pattern_table_is_refused(path, text, unit, cause):
    path.write_text(text)
    message = refusal(read_patterns, path, unit)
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
def test_a_square_table_is_read_only_on_evidence_or_as_told(tmp_path, suffix):
    def saved(values):
        path = tmp_path / f"square{suffix}"
        (np.save if suffix == ".npy" else np.savetxt)(path, values)
        return path

    steered = paper_codebook(EIGHT, 8).weights
    np.testing.assert_allclose(read_weights(saved(steered), EIGHT), steered)
    assert "ambiguous. Give --weights-axes" in refusal(read_weights, saved(steered.T), EIGHT)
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
    assert "such as 0.5-0.5j" in message


def test_weights_that_are_truly_real_are_read(path):
    path.write_text("1,1,1,1\n1,-1,1,-1\n1,0,0,0")
    assert read_weights(path, AntennaArray((4, 1)))[1].tolist() == [1, -1, 1, -1]


def test_patterns_in_other_layouts_are_told_what_is_wanted(tmp_path):
    savemat(tmp_path / "patterns.mat", {"az": [0, 1], "pattern": np.eye(2)})
    (tmp_path / "sector_00.csv").write_text("pan_rad,snr_mean\n-2.7,5.7\n-2.4,8.4")
    for path in (tmp_path, *tmp_path.iterdir()):
        assert "angle_deg, beam_0_db, beam_1_db" in refusal(read_patterns, path)
