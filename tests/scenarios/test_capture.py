import subprocess

from ncu_batch.formats.report import read_report


def test_capture_holds_just_the_launches_asked_for(machine):
    machine.run(machine.workload("ladder"), "-m", "time")
    before = machine.json("report", "run")
    report = machine.folder / machine.cli("capture", "run", "--launch", 4, "--launch", 9).stdout.strip()
    with report.open("rb") as file:
        assert read_report(file, lambda _: False).launches["grid"].tolist() == ["2x1x1", "1x1x1"]
    assert machine.json("report", "run") == before
    if machine.real:
        opened = subprocess.run(["ncu", "--import", report], capture_output=True, text=True, check=True).stdout
        assert opened.count("Section: Warp State Statistics") == opened.count("Section: Source Counters") == 2


def test_capture_by_kernel_and_by_time(standin):
    standin.run(standin.workload("handshake"), "-m", "time")
    assert "captured launches 0, 1\n" in standin.cli("capture", "run", "--kernel", "mma", "--limit", 2).stderr
    standin.run(standin.script({"kernel": "a"}, {"kernel": "b"}, {"kernel": "b", "duration": 9000}), out="other")
    assert "captured launches 2\n" in standin.cli("capture", "other", "--top", 1, "-o", "top.ncu-rep").stderr
    assert (standin.folder / "top.ncu-rep").exists()
    assert "no launch 3" in standin.cli("capture", "other", "--launch", 3, status=2).stderr
    assert "--by module" in standin.cli("capture", "other", "--module", "head", status=2).stderr


def test_capture_is_watched(standin):
    standin.run(standin.workload("handshake"), "-m", "time", "--kernel-timeout", "1s", "--retries", 0)
    assert "ncu stalled" in standin.cli("capture", "run", "--kernel", "waiter", status=1).stderr
    assert not standin.processes()
