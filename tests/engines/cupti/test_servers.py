"""--ready and --drive. The server takes its requests through files."""

import pytest
from harness import flops, wait_until

SERVER = """
gemm(5000)
print("\\x1b[32mready\\x1b[0m on 1", end=END, flush=True)
while not os.path.exists("quit"):
    if os.path.exists("request"):
        with region(): gemm(100)
        gemm(1, "decode"); launch("add")
        os.remove("request")
    time.sleep(0.005)
"""


def ask(times):
    return f"for n in $(seq {times}); do touch request; while [ -e request ]; do sleep 0.01; done; echo got $n; done"


@pytest.fixture
def server(program):
    return program("END = '\\n'" + SERVER)


@pytest.mark.parametrize(("end", "options"), [("\n", ()), ("", ("--strategy", "range"))])
def test_only_the_clients_requests_count(auto, program, end, options):
    result = auto.run(program(f"END = {end!r}" + SERVER), "--ready", r"^ready on \d$", "--drive", ask(4), *options)
    assert flops(result) == (404, 8, 4, 0) and result["starts"] == 1 and not auto.processes()
    assert result["scope"] == "the server while its client ran"
    assert (auto.folder / "run/attempts/001/client.log").read_text().endswith("got 4\n")


def test_a_server_that_first_uses_the_gpu_for_a_request(auto, program):
    body = "print('ready')\nwhile not os.path.exists('request'): time.sleep(0.01)\ngemm(7); os.remove('request')"
    command = program(body + "; time.sleep(100)")
    assert flops(auto.run(command, "--ready", "ready", "--drive", ask(1))) == (7, 1, 0, 0)


def test_a_client_may_shut_the_server_down(auto, server):
    assert flops(auto.run(server, "--ready", "ready", "--drive", f"{ask(2)}; touch quit; sleep 1"))[0] == 202


def test_a_server_that_never_gets_ready(auto, server):
    done = auto.cli(
        "run", "--ready", "listening", "--drive", "touch ran", "--ready-timeout", 3, "--", *server, status=1
    )
    assert "no line of its output had a match for --ready 'listening'" in done.stderr
    assert not auto.processes() and not (auto.folder / "ran").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sys.exit('no weights')", "ended with status 1 before a line"),
        ("print('ready'); time.sleep(1); gemm(1); sys.exit(4)", "status 4 before its client had finished"),
    ],
)
def test_a_server_that_ends(auto, program, body, message):
    done = auto.cli("run", "--ready", "ready", "--drive", "sleep 100", "--", *program(body), status=1)
    assert message in done.stdout + done.stderr and not auto.processes()


def test_a_client_that_fails_gives_no_complete_total(auto, server):
    result = auto.run(server, "--ready", "ready", "--drive", f"{ask(1)}; sleep 100 & echo refused; exit 7", status=1)
    assert "client of --drive ended with status 7" in result["failure"] and "refused" in result["failure"]
    assert not result["totals"]["tensor_flops"]["complete"] and result["starts"] == 1 and not auto.processes()


def test_a_kill_leaves_no_process_and_the_run_resumes(auto, server):
    client = f"{ask(2)}; [ -e again ] || {{ touch again; sleep 100; }}; {ask(1)}"
    with auto.start("run", "-o", "run", "--ready", "ready", "--drive", client, "--", *server) as process:
        wait_until((auto.folder / "again").exists)
        process.kill()
    wait_until(lambda: not auto.processes())
    assert flops(auto.json("resume", "run")) == (303, 6, 3, 0)
