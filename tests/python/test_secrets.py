"""Secrets reach the programs that need them, and nothing that people share."""

import json

OUTPUTS = ("--jsonl", "r.jsonl", "--html", "r.html", "--markdown", "r.md")
QUICK = ("--runs", 2, "--warmup", 0)


def assert_nowhere(done, folder, but=()):
    assert "s3cr3t" not in done.out + done.err
    for path in folder.rglob("*"):
        assert "s3cr3t" not in path.name
        if path.is_file() and path.name not in but:
            assert b"s3cr3t" not in path.read_bytes(), path


def test_compare_hides_them_even_in_a_commands_error_output(run, tmp_path):
    fails = 'echo "$HF_TOKEN" | tee seen >&2; echo "bad $MY_API_KEY" >&2; false --password s3cr3t-flag'
    variables = ("--env", "HF_TOKEN=s3cr3t s3cr3t", "--env", "TOKENIZERS_PARALLELISM=false")
    inherited = {"MY_API_KEY": "s3cr3t-inherited"}
    done = run("compare", "true --max-tokens 5000", fails, *variables, *OUTPUTS, env=inherited, status=1)
    assert (tmp_path / "seen").read_text() == "s3cr3t s3cr3t\n"
    assert_nowhere(done, tmp_path, but=["seen"])
    records = map(json.loads, (tmp_path / "r.jsonl").read_text().splitlines())
    first, second = (record for record in records if record["kind"] == "variant")
    assert first["command"] == "true --max-tokens 5000"
    assert second["environment"] == ["HF_TOKEN=[hidden]", "TOKENIZERS_PARALLELISM=false"]
    assert second["stderr_tail"] == "[hidden]\nbad [hidden]"


def test_variants_that_differ_only_in_a_secret_stay_two(run, tmp_path):
    done = run("compare", "TOKEN=s3cr3t-a true", "TOKEN=s3cr3t-b true", *QUICK, "--jsonl", "-")
    (verdict,) = done.records("verdict")
    assert (verdict["a"], verdict["b"]) == ("TOKEN=[hidden] true", "TOKEN=[hidden] true (2)")
    assert_nowhere(done, tmp_path)
    sweep = ("--param", "t=s3cr3t-a,s3cr3t-b", "--env", "HF_TOKEN={t}")
    done = run("compare", "true", *sweep, *QUICK, "--jsonl", "-")
    assert {sample["variant"] for sample in done.records("sample")} == {"t=[hidden]", "t=[hidden] (2)"}
    assert_nowhere(done, tmp_path)


def test_jobs_get_them_and_their_records_and_journal_do_not(run, batch, tmp_path):
    jobs = batch(
        {
            "command": "PASSWORD='x s3cr3t' printenv PASSWORD HF_TOKEN >seen",
            "environment": {"HF_TOKEN": "s3cr3t"},
        },
        {
            "command": "true https://me:s3cr3t@host/ -H 'Authorization: Bearer s3cr3t'",
            "name": "a --token=s3cr3t",
        },
    )
    for words in (["run"], ["run", "--resume"], ["profile"]):
        assert_nowhere(run(*words, jobs, "--devices", "cpu", *OUTPUTS), tmp_path, but=[jobs, "seen"])
    assert (tmp_path / "seen").read_text() == "x s3cr3t\ns3cr3t\n"
    plan = run("run", jobs, "--devices", "cpu", "--dry-run", "--jsonl", "-")
    profile = run("profile", "--devices", "cpu", *OUTPUTS, "--", "env", "TOKEN=x s3cr3t", "true")
    for done in (plan, profile):
        assert_nowhere(done, tmp_path, but=[jobs, "seen"])


def test_a_refusal_does_not_repeat_them(run, tmp_path):
    assert_nowhere(run("compare", "true", "true", "--api-key=s3cr3t", status=2), tmp_path)


def test_reports_of_an_earlier_releases_file_hide_them(run, tmp_path):
    names = ["TOKEN=s3cr3t-a x", "TOKEN=s3cr3t-b x"]
    variant = {"kind": "variant", "status": "error", "environment": ["API_KEY=my s3cr3t"]}
    records = [
        {"kind": "environment", "schema": 1, "command": "fullwarp compare --env 'API_KEY=my s3cr3t'"},
        *(variant | {"name": name, "command": name, "stderr_tail": "no my s3cr3t"} for name in names),
    ]
    (tmp_path / "old").write_text("".join(json.dumps(record) + "\n" for record in records))
    done = run("report", "old", "--html", "r.html", "--csv", "r.csv", "--markdown", "r.md")
    assert_nowhere(done, tmp_path, but=["old"])
    for text in (done.out, (tmp_path / "r.csv").read_text()):
        assert "TOKEN=[hidden] x (2)" in text
