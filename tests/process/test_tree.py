import tempfile

from ncu_batch.process.tree import make_scratch


def test_only_folders_that_a_killed_run_left_are_removed(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (users := tmp_path / "ncu-batch-results").mkdir()
    (elsewhere := tmp_path / "ncu-batch-elsewhere").mkdir()
    (elsewhere / "in-use-on-another-host").touch()
    (live, live_lock), (killed, killed_lock) = make_scratch(), make_scratch()
    (killed / "trace.sqlite").write_text("API_TOKEN=made-up")
    killed_lock.close()  # as the system does for a killed process
    new, new_lock = make_scratch()
    with live_lock, new_lock:
        assert set(tmp_path.iterdir()) == {users, elsewhere, live, new}
