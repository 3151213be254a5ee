"""The guide to figures works as it is written."""

import shlex
from pathlib import Path

import pytest

from tests.user_policies import examples

PAGE = "guides/figures.md"


@pytest.mark.slow
def test_the_guides_examples_run(cli, one_figure):
    first, *others = examples(PAGE, "sh")
    for line in first.splitlines():
        cli(*shlex.split(line)[1:])
    for line in examples(PAGE, "latex")[0].splitlines():
        path = line.partition("{")[2].rstrip("}")
        assert Path(path + (".tex" if "input" in line else ".pdf")).is_file()
    for line in "".join(others).splitlines():
        cli(*shlex.split(line)[1:])
    exec(examples(PAGE)[0], {})
    assert Path("noise.pdf").is_file()
