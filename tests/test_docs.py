"""The docs keep up with the declarations."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
import typer

import beamcli
from beamcli.cli.app import app
from beamcli.declarations import declared
from beamcli.policies.loading.spec import parse_policy
from beamcli.settings.preparing import PrepareSettings
from beamcli.settings.running import ExecutionSettings, RunSettings
from scripts.policy_table import policy_table
from tests.user_policies import examples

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


def commands_of(page):
    """The words after `beamcli` of each command, with the page's shell variables filled in."""
    script = "".join(examples(page, "sh")).replace("\\\n", " ")
    for name, value in re.findall(r'^(\w+)="(.*)"$', script, re.MULTILINE):
        script = script.replace(f"${name}", value)
    lines = re.findall(r"^ *beamcli ([^>\n]*)", re.sub(r"\$\(.*?\)", "", script), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_names_flags_policies_and_configs_that_exist(page):
    """Many need other people's data, and so cannot be run here."""
    commands = typer.main.get_command(app).commands
    for name, *words in commands_of(page):
        flags = {flag for option in commands[name].params for flag in option.opts}
        assert {word for word in words if word.startswith("--")} <= {*flags, "--help"}
        for flag, value in pairwise(words):
            if flag == "--algo" and ".py" not in value and "*" not in value:
                parse_policy(re.sub(r"(prior|weights)=[^,]*", "period=0", value))
            if flag == "--config" and value.startswith("configs/"):
                assert (ROOT / value).is_file()


@pytest.mark.slow
@pytest.mark.parametrize("page", ["calibration", "data", "tuning"])
def test_the_guides_commands_on_the_bundled_city_run(page, cli):
    if page == "tuning":
        cli("prepare", "--part", "train", "--out", "train.h5")
    for words in commands_of(f"guides/{page}.md"):
        if "--limit" in words:
            del words[words.index("--limit") : words.index("--limit") + 2]
        shorter = {"run": ["--limit", 5], "tune": ["--limit", 5, "--trials", 3]}.get(words[0], [])
        if "city_4_phoenix_28" not in words:
            printed = cli(*words, *shorter)
    assert re.search(r"pr-(greedy|bayes)", printed.out)


def test_the_recipe_for_citing_prints_the_version(capsys):
    exec(examples("guides/studies.md")[0], {})
    assert beamcli.__version__ in capsys.readouterr().out
