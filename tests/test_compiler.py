"""Both pipelines against Python. The accelerator has a case for each of its shortcuts."""

import os
import re
import subprocess
import sys
import weakref
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numba import literal_unroll
from numba.core.runtime import _nrt_python, rtsys

import beamcli
from beamcli.kernels.compiler import (
    bulky_kernel,
    compile_bound,
    compile_for,
    kernel,
    summing_kernel,
)
from beamcli.kernels.internals import ACCELERATED
from beamcli.kernels.state import scalars
from scripts.compare_pipelines import differing

PACKAGE = Path(beamcli.__file__).parent


def built_in(function):
    """A kernel that seems to lie in a file of beamcli."""
    code = function.__code__.replace(co_filename=str(PACKAGE / "imagined.py"))
    twin = FunctionType(code, function.__globals__)
    twin.__dict__ = function.__dict__ or kernel(function).__dict__
    return twin


class Pair(NamedTuple):
    first: np.ndarray
    second: np.ndarray
    size: int

    @built_in
    def swapped(self):
        return Pair(self.second, self.first, self.size)


class Single(NamedTuple):
    values: np.ndarray


@built_in
def churn(values):
    """Allocates, so that memory that was freed too soon is overwritten."""
    return (values * 0 - 77).sum() * (values * 0 - 88).sum() * 0


@built_in
def halves_and_doubles(values):
    return Pair(values / 2, values * 2, len(values))


@built_in
@bulky_kernel
def wrapped(values):
    return Single(values[1:])


@built_in
def last_row(table):
    for row in table:
        found = row
    return found


def allocated_in_a_named_tuple(values, table):
    pair = halves_and_doubles(values)
    return churn(values) + pair.first[1] + 10 * pair.second[2]


def allocated_by_the_caller_and_wrapped(values, table):
    single = wrapped(values + 1)
    return churn(values) + single.values[0]


def passed_through_a_method(values, table):
    pair = Pair(values + 1, values, 3).swapped().swapped().swapped()
    return churn(values) + pair.second[0] + 10 * pair.first[1]


def a_view_that_outlives_its_array(values, table):
    view, row = (values * 3)[1:], last_row(table + 1)
    return churn(values) + churn(table) + view[0] + row[0]


def a_view_and_then_a_copy(values, table):
    held, total = values, 0.0
    for _ in range(3):
        total += churn(values) + held[0]
        held = held + 1
    return total


def copies_that_look_like_views(values, table):
    picked, imaginary = values[values > 1], values.imag
    return churn(values) + picked[0] + imaginary[0] + table.T[0, 1]


def iterating_over_temporaries(values, table):
    total = 0.0
    for place, (row, value) in enumerate(zip(table * 2, values)):  # noqa: B905
        total += churn(table) + place * row[0] * value
    return total


def an_array_dropped_from_a_list(values, table):
    arrays = [values + 1, values + 2]
    first = arrays[0]
    arrays[0] = values
    return churn(values) + first[0]


def elements(values, table):
    counts, flags = np.array([3, 0, 5], np.int32), np.zeros(2, np.bool_)
    table[-1, 0], counts[np.uint64(1)], flags[-1] = table[0, -1] / 3, 2.75, counts[0]
    return table[-1, 0] + counts[1] + flags[1] + table[(1, -2)] + values[-1]


def extremes_of_numbers(values, table):
    nan = values[0] * np.nan
    return min(1.5, nan), max(nan, 1.5), min(len(values), 0.5), max(2, -7), int(-2.75), int(True)


def extremes_of_more_numbers(values, table):
    return max(values), min(values[0], 5.0, -1.0)


def rare_features(values, table):
    total, mixed = 0.0, (values, table)
    for array in literal_unroll(mixed):
        total += array.sum()
    if table.ndim == 1:
        total += table[0]
    return total + sum([value * 2 for value in values])


CASES = [
    allocated_in_a_named_tuple,
    allocated_by_the_caller_and_wrapped,
    passed_through_a_method,
    a_view_that_outlives_its_array,
    a_view_and_then_a_copy,
    copies_that_look_like_views,
    iterating_over_temporaries,
    an_array_dropped_from_a_list,
    elements,
    extremes_of_numbers,
    extremes_of_more_numbers,
    rare_features,
]


def live_allocations():
    counts = rtsys.get_allocation_stats()
    return counts.alloc - counts.free


@pytest.mark.parametrize("is_built_in", [True, pytest.param(False, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "case", [CASES[0], *(pytest.param(case, marks=pytest.mark.slow) for case in CASES[1:])]
)
def test_compiled_code_computes_what_python_does_and_frees_what_it_allocates(case, is_built_in):
    def arguments():
        return np.arange(1.0, 4), np.arange(9.0).reshape(3, 3).T[::-1]

    found, expected = arguments(), arguments()
    function = built_in(case) if is_built_in else case
    compiled = compile_for(function, *found, checked=not is_built_in)
    _nrt_python.memsys_enable_stats()
    before = sys.getrefcount(found[0]), live_allocations()
    result = compiled(*found)
    after = sys.getrefcount(found[0]), live_allocations()
    np.testing.assert_equal((result, found), (case(*expected), expected))
    assert after == before


def test_a_function_that_is_only_named_like_a_built_in_is_called():
    scope = {"max": kernel(lambda first, second: first + second), "__name__": __name__}
    function = built_in(FunctionType((lambda value: max(value, 2)).__code__, scope))
    assert compile_for(function, 3)(3) == 5


def test_an_entry_point_cannot_return_an_array():
    with pytest.raises(numba.TypingError, match="may return only numbers"):
        compile_for(wrapped, np.zeros(3))


class Counter(NamedTuple):
    counts: np.ndarray
    name: str
    state: object


def count(counter, table, place):
    counter.counts[place] += table[place] * len(counter.name)
    counter.state.calls += 1
    return counter.state.calls


@pytest.mark.parametrize(
    "accelerated", [True, pytest.param(False, marks=pytest.mark.slow)], ids=["ours", "numbas"]
)
def test_bound_arguments_stay_alive_and_shared_and_are_freed(accelerated, monkeypatch):
    monkeypatch.setattr("beamcli.kernels.internals.ACCELERATED", accelerated)
    counter, table = Counter(np.zeros(3), "ab" * 2, scalars(calls=0)), np.arange(3.0)
    entry_point = count if accelerated else built_in(count)
    compiled = compile_bound(entry_point, (counter, table), 0, checked=True)
    watched = weakref.ref(table)
    assert compiled(1) == 1
    table[2] = 10
    del table
    assert compiled(2) == counter.state.calls == 2
    assert counter.counts.tolist() == [0, 4, 40]
    del compiled
    assert watched() is None


@summing_kernel
def sum_of_rounded(values):
    total = np.float32(0)
    for index in range(len(values)):
        total += (values[index] + np.float32(2**24)) - np.float32(2**24)
    return total


def test_a_summing_kernel_regroups_nothing_but_its_sums():
    values = np.full(100, 0.5, np.float32)
    assert compile_for(sum_of_rounded, values)(values) == 0


def element(values, index):
    return values[index]


@pytest.mark.slow
def test_only_the_users_indices_may_be_checked():
    values, ours = np.arange(4.0)[:2], built_in(element)
    assert compile_for(ours, values, 3, checked="users")(values, 3) == 3
    for function, checked in [(element, "users"), (ours, True)]:
        with pytest.raises(IndexError):
            compile_for(function, values, 3, checked=checked)(values, 3)


UNTESTED_RELEASE = """
import sys, numba, numpy
numba.version_info = numba.version_info._replace(short=(9, 9))
from beamcli.kernels.compiler import compile_for
from beamcli.kernels.vector import total
values = numpy.arange(4.0)
print(compile_for(total, values)(values), "beamcli.kernels.accelerator" in sys.modules)
"""


@pytest.mark.slow
def test_an_untested_release_of_numba_uses_its_own_pipeline(tmp_path):
    variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", UNTESTED_RELEASE]
    assert subprocess.check_output(command, env=variables, text=True).split() == ["6.0", "False"]


def test_only_the_compiler_uses_numbas_internals():
    inside = re.compile(r"numba\.(core|cpython|np)\b|llvmlite|_helperlib|lower_builtin|intrinsic\b")
    users = [path for path in PACKAGE.rglob("*.py") if inside.search(path.read_text("utf-8"))]
    others = {path.name for path in users if path.parent != PACKAGE / "kernels" / "accelerator"}
    assert others == {"internals.py", "intrinsics.py"}


DEBUGGED = """
from beamcli import run
from beamcli.policies.rivals.bandits import uniform

source = '''def choose(self, turn):
    print("step", turn.step)
    return int(turn.available[turn.step + 179])'''
exec(compile(source, uniform.__file__, "exec"), scope := {"__name__": uniform.__name__})
uniform.Uniform.choose = scope["choose"]
run(data=%r, algo="random", horizon=2, limit=1, repeats=1)
"""


@pytest.mark.slow
@pytest.mark.parametrize("debug", ["0", "1"])
def test_a_built_in_policy_can_print_and_in_debug_mode_is_checked(village, debug):
    script = DEBUGGED % str(village)
    script = script if debug == "1" else script.replace("turn.step + 179", "0")
    variables = os.environ | {"BEAMCLI_DEBUG": debug}
    done = subprocess.run(
        [sys.executable, "-c", script], env=variables, capture_output=True, text=True, timeout=100
    )
    assert done.stdout.startswith("step 0\nstep 1\n"), done.stderr
    if debug == "1":
        assert 'uniform.py", line 3' in done.stderr
        assert "IndexError: index 180" in done.stderr
    assert done.returncode == int(debug)


@pytest.mark.slow
@pytest.mark.skipif(not ACCELERATED, reason="There is only one pipeline without the accelerator.")
@pytest.mark.parametrize(
    "policies",
    ["pr-bayes pr-site", "pr-probe", "pr-track", "pr-greedy pr-etc ucb lse bisection imed-mb"],
)
def test_our_policies_and_the_papers_score_the_same_on_both_pipelines(policies):
    assert differing(policies.split(), Path.cwd()) == []
