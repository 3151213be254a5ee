"""The docs keep up with the declarations."""

import re
from pathlib import Path

import pytest

from beamcli.declarations import declared
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from beamcli.study.config import make_study
from scripts.policy_table import policy_table

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def read(page):
    return page.read_text(encoding="utf-8")


def test_the_policy_table_is_current():
    """If this fails, paste the output of scripts/policy_table.py."""
    assert policy_table() in read(ROOT / "docs/reference/policies.md")


@pytest.mark.parametrize("owner", [PrepareSettings, RunSettings, ExecutionSettings])
def test_every_flag_is_documented(owner):
    text = "".join(map(read, PAGES))
    assert [name for name in declared(owner) if f"--{name.replace('_', '-')}" not in text] == []


def test_links_lead_somewhere():
    links = [
        (page, target)
        for page in PAGES
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", read(page))
    ]
    assert links
    assert [
        (page.name, target) for page, target in links if not (page.parent / target).exists()
    ] == []


def test_the_example_study_expands_as_described():
    (text,) = re.findall(r"```toml\n(.*?)```", read(ROOT / "docs/guides/studies.md"), re.DOTALL)
    Path("study.toml").write_text(text)
    study = make_study("study.toml", {})
    assert len(study.datasets) * len(study.settings) * len(study.policies) == 80
