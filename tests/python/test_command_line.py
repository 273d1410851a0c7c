"""What all commands share: help, suggestions and completion; and that the docs keep to them."""

import functools
import os
import re
import shlex
import subprocess
import sys

import pytest
from conftest import BUILD, COMMAND, ROOT
from servers.programs import find_peer


def complete(*words):
    return subprocess.check_output([COMMAND, "complete-words", *words], text=True).split()


@functools.cache
def commands(*path):
    return [list(path), *(inner for word in complete(*path, "") for inner in commands(*path, word))]


def unknown_flags(line):
    words = shlex.split(line, comments=True)
    path = max((path for path in commands() if words[1 : len(path) + 1] == path), key=len)
    ours = words[: [*words, "--"].index("--")]
    return {word.split("=")[0] for word in ours if word.startswith("--")} - set(complete(*path, "--"))


def test_every_help_has_an_example_of_its_own_command(run):
    assert len(commands()) > 15
    for path in commands():
        example = run(*path, "--help").out.split("Example:\n")[1]
        assert " ".join(["fullwarp", *path]) in example
        assert unknown_flags(example) == set()


def test_whatever_measures_has_the_same_outputs():
    for path in ("survey", "verify", "compare", "attention", "link bench", "load", "profile", "run"):
        assert {"--jsonl", "--html", "--markdown"} <= set(complete(*path.split(), "--"))


def test_the_docs_name_no_flag_or_page_that_is_not_there():
    known = {flag for path in commands() for flag in complete(*path, "--")}
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for line in re.findall(r"(?:^|^\$ |`)(?:build/)?fullwarp ([^`\n]*)", page.read_text(), re.MULTILINE):
            assert set(re.findall(r"(?<![\w=-])--[a-z\d-]+", re.sub(r"'.*?'| -- .*", "", line))) <= known, (
                page.name,
                line,
            )
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ], page.name


def test_version_and_help_are_the_same_from_python(run):
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    for flag in ("--version", "--help"):
        assert (
            subprocess.check_output([sys.executable, "-m", "fullwarp", flag], env=env, text=True)
            == run(flag).out
        )
    assert re.match(r"fullwarp \d+\.\d+\.\d+ ", run("--version").out)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("survy", "survey"),
        ("link sned", "send"),
        ("run jobs.txt --polcy mps", "--policy"),
        ("run jobs.txt --dry_run", "--dry-run"),
        ("run jobs.txt -resume", "--resume"),
        ("run jobs.txt --device=0", "--devices"),
        ("run jobs.txt --policy timeslise", "timeslice"),
        ("report --htlm r.html", "--html"),
        ("compare true true --run 3", "--runs"),
        ("link bench --round 3", "--rounds"),
        ("survey --ot x", "--out"),
        ("verify --playbook genral", "general"),
        ("verify --playbook v100 --set modle=x", "model"),
        ("load --demo --concurency 2", "--concurrency"),
    ],
)
def test_a_slip_gets_a_suggestion(run, line, meant):
    assert f"Did you mean {meant}?" in run(*line.split(), status=2).err


def test_a_surveys_folder_in_place_of_its_file(run, tmp_path):
    (tmp_path / "results.jsonl").touch()
    assert 'Name its file, "./results.jsonl"' in run("report", ".", status=2).err


def test_what_is_like_nothing_gets_none(run):
    assert "Did you mean" not in run("run", "jobs.txt", "--frobnicate", status=2).err


@pytest.mark.parametrize(
    ("command", "text", "meant"),
    [
        ("run", '[[job]]\ncomand = "true"', "command"),
        ("run", '[[job]]\ncommand = "true"\ndepends_on = []', "dependencies"),
        ("run", '[[job]]\ncommand = "true"\nenv = {}', "environment"),
        ("run", '[[job]]\ncommand = "prep"\n[[job]]\ncommand = "a"\ndependencies = ["perp"]', "prep"),
        ("verify --rules", 'drop = ["tritno"]', "triton"),
        ("load --scenario", "[[load]]\nduraton = 1", "duration"),
        ("verify --rules", '[[rules]]\nid = "a"', "rule"),
        ("verify --playbook", '[[cliam]]\nid = "a"', "claim"),
    ],
)
def test_a_mistyped_key_gets_a_suggestion(run, tmp_path, command, text, meant):
    (tmp_path / "file.toml").write_text(text)
    assert f"Did you mean {meant}?" in run(*command.split(), "file.toml", status=2).err


@pytest.mark.parametrize("words", [["python3", "a.py"], ["sleep", "1"], ["sh", "a.sh", "--epochs", "1"]])
def test_a_command_to_profile_without_its_dashes(run, words):
    assert f"put -- before it: fullwarp profile -- {words[0]}" in run("profile", *words, status=2).err


def test_the_dashes_go_after_our_own_flags_and_only_where_words_are_left_over(run):
    said = run("profile", "--timeout", "5s", "sleep", "1", status=2).err
    assert "fullwarp profile --timeout 5s -- sleep 1" in said
    assert "put --" not in run("profile", "sleep", "--timeout", "5", status=2).err


@pytest.mark.parametrize("flag", ["\u2013metric", "\u2014metric=x", "\u2013-metric"])
def test_a_flag_whose_dashes_a_word_processor_joined(run, flag):
    assert "long dash. Type --metric" in run("compare", "true", "true", flag, "x", status=2).err


def test_results_in_place_of_commands(run, tmp_path):
    (tmp_path / "a.jsonl").touch()
    assert "add --saved" in run("compare", "a.jsonl", "a.jsonl", status=2).err


@pytest.mark.parametrize(
    ("words", "offers"),
    [
        (["--policy=ti"], ["--policy=timeslice"]),
        (["--policy", "=", "ti"], ["timeslice"]),
        (["--policy", "="], ["auto", "serial", "timeslice", "mps", "kernel"]),
        (["--policy", "mps,"], []),
    ],
)
def test_values_complete_after_an_equals_sign(run, words, offers):
    assert run("complete-words", "run", *words).out.split() == offers


# Each prints what its shell would offer for $LINE.
SHELLS = {
    "bash": "source <(fullwarp completion bash); COMP_WORDS=($LINE); "
    'COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _fullwarp fullwarp; echo "${COMPREPLY[@]}"',
    "zsh": "autoload compinit; compinit -u -D; source <(fullwarp completion zsh); "
    "compadd() { echo ${(P)2} }; words=(${=LINE}); CURRENT=$#words; $_comps[fullwarp]",
    "fish": 'fullwarp completion fish | source; complete -C "$LINE"',
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("r", ["report", "run"]),
        ("link s", ["send", "share", "status"]),
        ("run j --pol", ["--policy"]),
        ("run --policy ti", ["timeslice"]),
        ("verify --playbook v", ["v100"]),
        ("compare --fail-if worse,i", ["worse,inconclusive"]),
        ("compare --fail-if worse,same,", ["worse,same,better", "worse,same,inconclusive"]),
        ("attention --backends math,torch-c", ["math,torch-cudnn"]),
    ],
)
def test_shells_complete_commands_flags_and_values(tmp_path, shell, line, offers):
    env = {"PATH": f"{BUILD}:{os.environ['PATH']}", "LINE": f"fullwarp {line}", "HOME": str(tmp_path)}
    assert (
        sorted(
            subprocess.check_output(
                [find_peer(shell), "-c", SHELLS[shell]], env=env, cwd=tmp_path, text=True
            ).split()
        )
        == offers
    )
