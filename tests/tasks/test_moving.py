"""Routes, interpolation, blockage and measured passes."""

from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist

from beamcli import load_results, open_cache, prepare, run
from beamcli.kernels.random import ROUTE, Stream
from beamcli.radio.channel import rewards_dbm
from beamcli.settings.running import RunSettings
from beamcli.simulator.blockage import blockage_chains, sleep_chains
from beamcli.simulator.mobility import Walks
from tests.playing import play_cache, read_csv, walk
from tests.scenario_files import random_scene, write_deepsense, write_v4


@pytest.mark.parametrize("algo", ["pr-greedy", "random"])
def test_standing_still_is_the_static_task(munich, algo):
    settings = {"data": munich, "algo": algo, "repeats": 2, "horizon": 100}
    (static,), (still,) = run(**settings), run(task="track", speed_mps=0, limit=300, **settings)
    by_link = {(row["bs"], row["user"]): row for row in read_csv(static.table_path)}
    for row in read_csv(still.table_path):
        same = by_link[row["bs"], row["user"]]
        assert float(row["regret_db"]) == pytest.approx(float(same["regret_db"]), rel=1e-6)
        assert float(row["n_regret"]) == pytest.approx(float(same["n_regret"]), rel=1e-5)
    traces = [
        play_cache(munich, algo, [900], horizon=200, **task).trace
        for task in ({}, {"task": "track", "speed_mps": 0})
    ]
    np.testing.assert_array_equal(traces[0].arms, traces[1].arms)


def test_a_route_chains_shortest_paths_to_its_waypoints():
    cells = np.indices((16, 16)).reshape(2, -1).T
    wall, island = (cells[:, 0] == 6) & (cells[:, 1] > 1), cells[:, 0] == 13
    positions_m = np.pad(2.0 * cells[~wall & ~island], [(0, 0), (0, 1)])
    settings = RunSettings(task="track", speed_mps=10, repeats=1)
    walks = Walks(positions_m, np.zeros(len(positions_m)), settings)
    patch = np.flatnonzero(positions_m[:, 0] < 26)
    np.testing.assert_array_equal(walks.origins, patch)

    routes, visited = walks.routes(np.array([5]), np.uint64([77]), horizon=2000)
    points, hops = visited[routes.points[:-1]], shortest_path(cdist(positions_m, positions_m) == 2)
    assert (hops[points[:-1], points[1:]] == 1).all()
    np.testing.assert_allclose(routes.arrivals[:-1], 10 * np.arange(len(points)))
    assert routes.arrivals[-2] >= 1999

    random, place, legs = Stream.new(), 0, 0
    with np.errstate(over="ignore"):
        random.restart(np.uint64(77), 0, ROUTE)
        while place < len(points):
            waypoint = patch[random.below(len(patch))]
            place, legs = place + int(hops[points[place], waypoint]), legs + 1
            assert place >= len(points) or points[place] == waypoint
    assert legs > 5


def test_power_is_interpolated_linearly_and_blockage_weakens_a_path(village):
    task = {
        "task": "track",
        "speed_mps": 15,
        "blockage_db": 20,
        "block_rate_hz": 5,
        "clear_rate_hz": 5,
    }
    played = play_cache(village, "random", horizon=60, **task)
    world, rows_dbm, states = played.chunk.environment, [], set()
    with open_cache(village) as cache:
        clear_dbm = cache.column("rewards_dbm")
        rows = np.array([(clear_dbm == row).all(axis=1).argmax() for row in world.table_dbm[0]])
        both_dbm = np.stack([clear_dbm[rows], rewards_dbm(cache.paths(rows), cache.codebook, 20)])
    route_mw = 10 ** (both_dbm[:, world.routes.points[:-1]].astype(float) / 10)
    for step, truth in enumerate(walk(played)):
        point, share = divmod(step * 0.3 / 2, 1)
        now_dbm = 10 * np.log10(
            (1 - share) * route_mw[:, int(point)] + share * route_mw[:, int(point) + 1]
        )
        states.add(state := int(world.blockage.on[0]))
        rows_dbm.append(row_dbm := now_dbm[state])
        expected = row_dbm.max(), row_dbm.max() - row_dbm.mean(), now_dbm[0].max()
        assert truth[:3] == pytest.approx(expected, abs=1e-3)
        assert played.trace.gaps_db[step] == pytest.approx(
            row_dbm.max() - row_dbm[played.trace.arms[step]], abs=1e-3
        )
    assert states == {0, 1}
    hindsight_db = np.max(rows_dbm, axis=1).mean() - np.mean(rows_dbm, axis=0).max()
    assert played.means["fixed_gap_db"][0] == pytest.approx(hindsight_db, abs=1e-3)


@pytest.mark.parametrize("make", [blockage_chains, sleep_chains])
def test_chains_have_the_asked_share_and_duration(make):
    """Both are on a fifth of the time, for 500 ms on average."""
    chains, random = (
        make(20, RunSettings(blockage_db=20, sleep_share=0.2, sleep_ms=500)),
        Stream.new(),
    )
    states = np.zeros((5000, 20), bool)
    with np.errstate(over="ignore"):
        for step in range(len(states)):
            chains.advance(step, random)
            states[step] = chains.on
    assert states.mean() == pytest.approx(0.2, abs=0.02)
    assert 20 * states.sum() / (states[:-1] & ~states[1:]).sum() == pytest.approx(500, rel=0.1)


def test_a_handovers_arms_are_the_stations_at_their_best_beams(munich):
    with open_cache(munich) as cache:
        users, stations, best_dbm = (
            cache.column("user"),
            cache.column("station"),
            cache.column("rewards_dbm").max(axis=1),
        )
    seen = set()
    for link in range(0, 1500, 100):
        stored = play_cache(
            munich, "random", slice(link, link + 1), task="handover", speed_mps=0, horizon=1
        )
        world = stored.chunk.environment
        first = world.available.argmax()
        row = np.flatnonzero(
            (stations == first) & np.isclose(best_dbm, world.row_dbm[first], rtol=0, atol=1e-9)
        )[0]
        np.testing.assert_array_equal(
            np.flatnonzero(world.available), stations[users == users[row]]
        )
        np.testing.assert_allclose(world.row_dbm[world.available], best_dbm[users == users[row]])
        assert np.linalg.norm(world.context) <= 1
        seen.add(world.available.sum())
    assert seen == {2, 3}


@pytest.fixture
def passes():
    power = np.random.default_rng(0).uniform(0.1, 1, (12, 8))
    return prepare(write_deepsense(Path("download"), power, [1] * 4 + [2] * 8)).path


def test_a_pass_ends_when_it_ends(passes, cli):
    (stored,) = run(task="track", algo="random", readings_per_sweep=5)
    rows = read_csv(stored.table_path)
    assert stored.manifest.horizon == 40
    assert [round(float(row["regret_db"]) / float(row["mean_gap_db"])) for row in rows] == [20, 40]
    assert "2 passes" in cli("report").out


def test_a_route_without_pass_numbers_is_one_pass(cli):
    rows = [f"{-60 - step},{-70 + step},{-72 - step}" for step in range(8)]
    tables = {
        "bare": ["beam_0,beam_1,beam_2", *rows],
        "numbered": ["pass,beam_0,beam_1,beam_2", *(f"1,{row}" for row in rows)],
    }
    for name, lines in tables.items():
        Path(f"{name}.csv").write_text("\n".join(lines) + "\n")
        cli("prepare", f"{name}.csv", "--unit", "dbm")
        cli("run", "--task", "track", "--algo", "random", "--out", name)
    bare, numbered = map(load_results, tables)
    assert list(bare.horizon) == list(numbered.horizon) == [80]
    assert bare.mean_gap_db[0] == numbered.mean_gap_db[0] > 0


def test_what_a_cache_cannot_serve_is_refused(passes, village, cli):
    def refusal(data, *flags):
        return cli.refusal("run", "--data", data, *flags)

    track, handover = ("--task", "track", "--algo"), ("--task", "handover", "--algo")
    assert "holds no paths" in refusal(passes, *track, "random", "--blockage-db", 20)
    assert "two stations" in refusal(passes, *handover, "random")
    assert "pr-greedy cannot serve --task handover" in refusal(village, *handover, "pr-greedy")
    assert "strongest cannot serve --task track" in refusal(village, *track, "strongest")
    assert "linucb needs the user's position" in refusal(village, "--algo", "linucb")
    assert "--speed-mps needs --task" in refusal(village, "--algo", "ucb", "--speed-mps", 3)
    tiny = prepare(write_v4(Path("tiny"), random_scene(users=50))).path
    assert "patch of 100" in refusal(tiny, *track, "random")


def test_by_default_a_fixed_beam_does_not_win_tracking(munich):
    means = play_cache(munich, "pr-greedy:forget=0.95", slice(0, None, 200), task="track").means
    assert means["mean_gap_db"].mean() < 0.8 * means["fixed_gap_db"].mean()


def test_a_user_who_steers_keeps_one_bearing_along_the_route():
    source, radio = (
        write_v4(Path("town"), random_scene(users=144)),
        {"beams": 8, "user_antennas": 4},
    )
    drawn = prepare(source, "drawn.h5", **radio).path
    with open_cache(drawn) as cache:
        bearing_deg = float(cache.column("user_bearing_deg")[7])
    fixed = prepare(source, "fixed.h5", user_bearing_deg=bearing_deg, **radio).path
    task = {"task": "track", "speed_mps": 15, "horizon": 100, "blockage_db": 20, "repeats": 2}
    gaps_db = [play_cache(path, "random", [3, 7], **task).trace.gaps_db for path in (drawn, fixed)]
    np.testing.assert_allclose(*gaps_db, atol=0.01)
