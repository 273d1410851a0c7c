"""Files as people save them, and files past the limits of docs/formats.md."""

import pytest
from conftest import GOLDEN

MIB = 1 << 20
FROM = ("verify", "--from", GOLDEN / "verify-schema-1.jsonl")
DRY = ("--devices", "cpu", "--dry-run")
ENVIRONMENT = '{"kind":"environment","schema":1}\n'
SAVED = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "blank rows": lambda text: ("\n" + text + " \n\n").encode(),
}


@pytest.mark.parametrize(
    ("words", "sample"),
    [
        (("report",), "compare-schema-1.jsonl"),
        ((*FROM, "--rules"), "rules-version-1.toml"),
        ((*FROM, "--playbook"), "playbook-version-1.toml"),
        (("run", *DRY), "jobs-version-1.toml"),
    ],
)
def test_the_way_a_file_was_saved_changes_nothing(run, tmp_path, words, sample):
    text = (GOLDEN / sample).read_text()
    (tmp_path / sample).write_text(text)
    clean = run(*words, sample).out
    for way, save in SAVED.items():
        (tmp_path / sample).write_bytes(save(text))
        assert run(*words, sample).out == clean, way


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("f.toml", b'```toml\n[[job]]\ncommand = "a"\n```', "which is Markdown's"),
        ("f.toml", b'$ cat f.toml\n[[job]]\ncommand = "a"', "a shell's prompt"),
        ("f.toml", '[[job]]\ncommand\u00a0= "a"'.encode(), "no-break space"),
        ("f.toml", "[[job]]\ncommand = \u201ca\u201d".encode(), "curly quotes"),
        ("f.toml", '[[job]]\ncommand = "a"'.encode("utf-16-le"), "save the file as UTF-8"),
        ("f.txt", "echo a\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_what_pasting_leaves_is_named(run, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in run("run", name, *DRY, status=2).err


@pytest.mark.parametrize(
    ("words", "text", "cause"),
    [
        (("run", *DRY), "a." * 400_000 + "b = 1", "nested more than 32 deep"),
        (("run", *DRY), "[" + '"a".' * 200_000 + "b]", "nested more than 32 deep"),
        (("run", *DRY), "a = " + "[" * 400_000, "nested more than 32 deep"),
        (("run", *DRY), "a = [" + "1," * 400_000 + "]", "`a` is not a key here"),
        (("run", *DRY), '[[job]]\ncommand = "a"\n' * 100_001, "100000"),
        (("report",), '{"a":' * 400_000, "nested more than 64 deep"),
        (("report",), ENVIRONMENT + '{"kind":"x"}\n' * 2_000_000, "more than 2000000 records"),
        (("verify", "--from"), "<a>" * 1_000_000 + "</a>" * 1_000_000, "no <nvidia_smi_log>"),
    ],
    ids=lambda value: value[:16] if isinstance(value, str) else value[0],
)
def test_past_a_limit(run, tmp_path, words, text, cause):
    (tmp_path / "f.toml").write_text(text)
    assert cause in run(*words, "f.toml", status=2).err.replace("100,000", "100000")


def test_a_pasted_list_of_jobs_has_only_its_commands(run, tmp_path):
    (tmp_path / "f.txt").write_text("```sh\n(env) me@box:~$ echo a\n\ufeffecho b\nme@box:~$\n```\n")
    planned = run("run", "f.txt", *DRY, "--jsonl", "-").records("planned_job")
    assert sorted(job["command"] for job in planned) == ["echo a", "echo b"]


def test_plain_prompts_in_another_encoding_are_refused(run, serve, tmp_path):
    (tmp_path / "p.txt").write_text("tea\ncafé\n", encoding="cp1252")
    words = (serve().url, "--api=openai", "--model=m", "--rate=1", "--input=p.txt")
    assert r'p.txt:2: "caf\xe9" is not UTF-8' in run("load", *words, status=2).err


def test_dots_and_brackets_in_text_are_no_nesting(run, batch):
    run("run", batch({"command": "echo '" + '."[' * 100 + "'"}), *DRY)


@pytest.mark.parametrize(
    ("words", "limit", "named"),
    [
        (("run", *DRY), 64 * MIB, "64.0 MiB"),
        ((*FROM, "--rules"), MIB, "1.00 MiB"),
        ((*FROM, "--playbook"), MIB, "1.00 MiB"),
        (("load", "--scenario"), MIB, "1.00 MiB"),
        (("load", "http://127.0.0.1:1", "--schedule"), 256 * MIB, "256 MiB"),
        (("load", "http://127.0.0.1:1", "--trace"), 2048 * MIB, "2.00 GiB"),
    ],
)
def test_a_file_that_is_too_large_is_not_read(run, tmp_path, words, limit, named):
    with (tmp_path / "f.toml").open("wb") as file:
        file.truncate(limit + 1)
    assert f"larger than the limit of {named}" in run(*words, "f.toml", status=2).err
