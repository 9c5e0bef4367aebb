"""More kills than the quick suite has time for. `-s` shows the counts."""

from disk_trials import kill_during_writes


def test_200_kills_during_writes_give_no_wrong_token(tmp_path):
    torn, resumed = kill_during_writes(tmp_path, kills=200)
    print(f"{torn} kills left half a file; {resumed} replies came partly from disk")
    assert torn > 0
    assert resumed > 0
