"""The tests that bench runs for its flags, and their labels. Nothing here depends on speed."""

import json

from harness import POCKET, run

QUICK = ["-p", 0, "-n", 48, "-r", 1, "-t", 1]


def bench(*flags):
    result = run("bench", POCKET, *QUICK, "-o", "json", *flags)
    assert result.returncode == 0, result.stderr
    entries = json.loads(result.stdout)
    assert all(entry["avg_ts"] > 0 for entry in entries)
    return entries


def test_each_count_of_streams_is_a_plain_test():
    entries = bench("-p", 8, "-npl", "-1,3", "-np", 8)
    found = [(entry["n_prompt"], entry["n_gen"], entry["n_parallel"]) for entry in entries]
    assert found == [(8, 0, 1), (0, 48, 1), (0, 48, 3), (0, 48, 8)]
    assert not any("forced_acceptance" in entry for entry in entries)


def test_a_depth_can_be_copied_and_is_labelled():
    # Reading this depth would take longer than the test may.
    (entry,) = bench("-d", 200_000, "--copy-depth", "-ctk", "tq3", "-ctv", "tq3")
    assert (entry["n_depth"], entry["copy_depth"]) == (200_000, True)
    result = run("bench", POCKET, *QUICK, "--copy-depth", "--draft-depths", 2)
    assert (result.returncode, "is for plain tests" in result.stderr) == (1, True)


def test_a_round_is_timed_at_each_depth():
    _, *rounds = bench("--draft-depths", "1,3")
    assert [entry["n_draft"] for entry in rounds] == [1, 3]
    for entry in rounds:
        assert entry["n_draft"] < entry["tokens_per_round"] <= entry["n_draft"] + 1
        assert min(entry["plain_step_ms"], entry["verify_ms"], entry["draft_ms"]) > 0


def test_rounds_are_timed_for_several_streams():
    _, entry = bench("-np", 8, "--draft-depths", 7, "-d", 200)
    assert (entry["n_parallel"], entry["n_draft"], entry["tokens_per_round"]) == (8, 7, 8)


def test_forced_acceptance_is_obeyed_and_labelled():
    flags = ["--draft-depths", 2, "--force-acceptance", 0]
    _, *rounds = bench(*flags)
    assert [(entry["forced_acceptance"], entry["tokens_per_round"]) for entry in rounds] == [
        (0, 1)
    ] * 2
    assert run("bench", POCKET, *QUICK, *flags).stdout.count("FORCED") == 2


def test_drafts_that_are_off_cannot_be_measured():
    result = run("bench", POCKET, *QUICK, "--draft-depths", 2, "--spec-type", "none")
    assert (result.returncode, "drafts are off" in result.stderr) == (1, True)
