"""The docs keep up with the declarations."""

import re
from pathlib import Path

import pytest

from beamcli.declarations import declared
from beamcli.experiments.config import make_study
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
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


def anchors(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    links = [
        (page.name, page.parent / (file or page.name), anchor)
        for page in PAGES
        for file, anchor in re.findall(r'(?:\]\(|src=")(?!http)([^)#"]*)#?([^)"]*)', read(page))
    ]
    assert links
    assert [
        (name, target.name, anchor)
        for name, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_the_example_study_expands_as_described():
    (text,) = re.findall(r"```toml\n(.*?)```", read(ROOT / "docs/guides/studies.md"), re.DOTALL)
    Path("study.toml").write_text(text)
    study = make_study("study.toml", {})
    assert len(study.datasets) * len(study.settings) * len(study.policies) == 80
