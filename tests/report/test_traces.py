"""Traces and episodes, as tables."""

import numpy as np
import pandas as pd
import pytest

from beamcli import BeamcliError, load_results, load_traces, open_cache
from beamcli.results.comparison import compare

LINK = ["algo", "bs", "user"]


@pytest.mark.slow
def test_a_traced_run_is_the_untraced_one_and_keeps_its_traces(play):
    (plain,) = play(algo="ucb")
    table = plain.table_path.read_bytes()
    with pytest.raises(BeamcliError, match="--trace"):
        load_traces()
    (traced,) = play(algo="ucb", trace=True)
    assert list(traced.folder.parent.iterdir()) == [plain.folder]
    assert traced.table_path.read_bytes() == table
    assert len(compare(play())) == 1
    assert set(load_traces().algo) == set(load_results(episodes=True).algo) == {"ucb"}


@pytest.mark.slow
def test_steps_add_up_to_episodes_and_those_to_links(play, village, monkeypatch):
    monkeypatch.setattr("beamcli.simulator.benchmark._MOST_LINKS_PER_CHUNK", 16)
    runs = play(trace=True, limit=50, noise_db=[0, 2])
    assert runs[0].manifest.chunks == 4
    steps, episodes, links = load_traces(runs), load_results(episodes=True), load_results()
    assert (len(steps), len(episodes)) == (4 * 50 * 2 * 20, 4 * 50 * 2)
    keys = [*LINK, "noise_db"]
    summed = steps.groupby([*keys, "repeat"], observed=True).gap_db.sum().reset_index()
    both = episodes.merge(summed, on=[*keys, "repeat"], validate="1:1")
    np.testing.assert_allclose(both.gap_db, both.regret_db, rtol=1e-5)
    means = episodes.groupby(keys).n_regret.mean()
    np.testing.assert_allclose(means, links.groupby(keys).n_regret.mean(), rtol=1e-5)

    exact = steps[steps.noise_db == 0].astype({"bs": str})
    with open_cache(village) as cache:
        names = np.array(cache.summary.stations)[cache.column("station")]
        rows = pd.MultiIndex.from_arrays([names, cache.column("user")])
        rewards_dbm = cache.column("rewards_dbm")
    own = rows.get_indexer(pd.MultiIndex.from_frame(exact[["bs", "user"]]))
    np.testing.assert_allclose(exact.reading_dbm, rewards_dbm[own, exact.arm], atol=1e-3)
    with pytest.raises(BeamcliError, match="leave out `step`"):
        load_results(episodes=True, step=10)


def test_a_damaged_trace_is_refused_and_mended(play):
    (stored,) = play(algo="random", trace=True)
    before, contents = load_traces(), bytearray(stored.chunk_path(0).read_bytes())
    contents[contents.index(b"trace_reading_dbm") + 500] ^= 1
    stored.chunk_path(0).write_bytes(contents)
    with pytest.raises(BeamcliError, match="is damaged"):
        load_traces()
    play(algo="random", trace=True)
    pd.testing.assert_frame_equal(load_traces(), before)


@pytest.mark.slow
def test_runs_of_several_tasks_share_one_table(play):
    small = {"limit": 6, "horizon": 10, "trace": True}
    play(task=["site", "probe"], algo="random", **small)
    play(task="predict", algo="hold", **small)
    rows = load_traces().groupby("task", observed=True).size().to_dict()
    assert rows == {"site": 120, "probe": 120, "predict": 8 * 120}
    episodes = load_results(episodes=True)
    assert not episodes.duplicated([*LINK, "task", "repeat"]).any()
    assert episodes.groupby("task").size().tolist() == [12] * 3
