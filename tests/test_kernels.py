"""Random streams and vector arithmetic, against NumPy and SciPy."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

from beamcli.kernels import vector
from beamcli.kernels.compiler import compile_for
from beamcli.kernels.copying import packed, private_copy
from beamcli.kernels.random import NOISE, POLICY, Stream
from beamcli.kernels.state import aligned, constant, scalars
from beamcli.policies.rivals.bandits.mamba import draw_gammas


def compiled(function, *arguments):
    return compile_for(function, *arguments)(*arguments)


def draw(random, purpose, normals, uniforms):
    """A row per key, as episodes draw them."""
    for key in range(len(normals)):
        random.restart(np.uint64(key), 0, purpose)
        for place in range(normals.shape[1]):
            normals[key, place], uniforms[key, place] = random.normal(), random.uniform()


def draws(purpose):
    normals, uniforms = np.zeros((2, 10_000, 200))
    compiled(draw, Stream.new(), purpose, normals, uniforms)
    return normals, uniforms


def test_streams_have_the_right_distributions():
    normals, uniforms = draws(NOISE)
    assert stats.kstest(normals.ravel(), "norm").pvalue > 0.01
    assert stats.kstest(uniforms.ravel(), "uniform").pvalue > 0.01
    assert normals.std() == pytest.approx(1, abs=0.002)
    for edge in (3, 3.7, 4.2):
        assert (
            stats.binomtest(
                int((abs(normals) > edge).sum()), normals.size, 2 * stats.norm.sf(edge)
            ).pvalue
            > 0.005
        )


def test_streams_are_unrelated_across_steps_keys_and_purposes():
    noise, policy = draws(NOISE)[0], draws(POLICY)[0]
    for first, second in [(noise[1:], noise[:-1]), (noise[:, 1:], noise[:, :-1]), (noise, policy)]:
        assert abs((first * second).mean()) < 4 / np.sqrt(first.size)


def filled(random, one_by_one, at_once):
    random.restart(np.uint64(3), 0, NOISE)
    for place in range(len(one_by_one)):
        one_by_one[place] = 2 * random.normal()
    random.restart(np.uint64(3), 0, NOISE)
    random.fill_normal(at_once, 2.0)


def test_filling_an_array_draws_the_same_normals():
    compiled(filled, Stream.new(), *(both := np.zeros((2, 50_000))))
    np.testing.assert_array_equal(*both)


class State(NamedTuple):
    table: np.ndarray
    square: np.ndarray
    column: np.ndarray
    state: object


@pytest.mark.parametrize("copy", [private_copy, lambda state: pickle.loads(packed(state))])
def test_a_copy_keeps_views_alignment_and_constants(copy):
    square = aligned(np.arange(9).reshape(3, 3))
    state = State(constant(np.ones(5)), square, square[::-1, 1], scalars(count=4))
    twin = copy(state)
    twin.column[0], twin.state.count = -1, twin.state.count + 1
    assert (twin.square[2, 1], state.square[2, 1], twin.state.count, state.state.count) == (
        -1,
        7,
        5,
        4,
    )
    assert twin.square.ctypes.data % 64 == twin.table.ctypes.data % 64 == 0
    assert not twin.table.flags.writeable
    assert (twin.table is state.table) == (copy is private_copy)


def shuffles(random, orders):
    for order in orders:
        random.shuffled(order)


def test_every_order_is_equally_likely():
    compiled(shuffles, Stream.new(), orders := np.zeros((12_000, 4), int))
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert (np.sort(distinct) == np.arange(4)).all()
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.01


def gammas(shapes, random, values):
    draw_gammas(shapes, random, values)


@pytest.mark.parametrize("shape", [1, 1.2, 21])
def test_gammas(shape):
    compiled(
        gammas,
        np.full(50_000, shape, np.float32),
        Stream.new(),
        values := np.zeros(50_000, np.float32),
    )
    assert stats.kstest(values, stats.gamma(shape).cdf).pvalue > 0.01


def maxima(values, random):
    return vector.largest(values), vector.argmax(values), vector.random_argmax(values, random)


def test_maxima_match_numpy_and_ties_are_fair():
    random, stream = np.random.default_rng(0), Stream.new()
    for size in [*range(1, 70), 180, 256]:
        values = np.float32(random.normal(random.choice([-50, 0, 50]), 3, size).round() + 0.5)
        values[random.random(size) < 0.1] = -np.inf
        top, first, any_top = compiled(maxima, values, stream)
        assert (top, first, values[any_top]) == (values.max(), values.argmax(), values.max())
    tied = np.float32([np.inf, -1, np.inf, np.inf])
    counts = np.bincount([compiled(maxima, tied, stream)[2] for _ in range(900)])
    assert counts[1] == 0
    assert stats.chisquare(counts[[0, 2, 3]]).pvalue > 0.01


def exps_and_logs(values, exps, logs):
    for index in range(len(values)):
        exps[index] = vector.fast_exp(values[index])
        logs[index] = vector.fast_log(exps[index])


def test_exp_and_log_match_numpy():
    values = np.linspace(-79, 79, 100_001, dtype=np.float32)
    exps, logs = np.zeros((2, len(values)), np.float32)
    compiled(exps_and_logs, values, exps, logs)
    np.testing.assert_allclose(exps, np.exp(values, dtype=float), rtol=1e-5)
    np.testing.assert_allclose(logs, np.log(exps, dtype=float), atol=1e-5)
    assert vector.fast_log(np.float32(1)) == 0
