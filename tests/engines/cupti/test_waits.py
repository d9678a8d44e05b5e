"""The library never holds the program up where the watchdog cannot see it, and never spoils a capture.

A stand-in kernel that waits gives up only after two minutes. Each program here asserts that it was not held so long.
"""

import json

import pytest
from engines.cupti.stored import values
from harness import flops

RESIDENT = "launch('service', stream=9, waits=True)"


@pytest.fixture
def unhindered(cupti, program):
    """Runs a program that must come to its end in its first start."""

    def run(body, *options, status=0):
        result = cupti.run(program(body), "--attempt-timeout", "60s", *options, status=status)
        assert result["stalls"] == 0 and result["starts"] == 1
        return result

    return run


def test_a_launch_that_blocks_holds_up_no_other_thread(cupti, unhindered):
    cupti.set_cupti(queue=3)
    body = """
        launch("waiter", waits=True)
        other = threading.Timer(0.3, lambda: launch("signaller", stream=9, signals=True)); other.start()
        for _ in range(6): launch("plain")
        other.join(); gemm(1)
    """
    assert flops(unhindered(body)) == (1, 1, 8, 0)


def test_waiting_for_one_gpu_holds_up_no_launch_on_another(unhindered):
    body = """
        def on_second_gpu():
            device.call("cuCtxSetCurrent", device.handle("cuDevicePrimaryCtxRetain", 1))
            launch("peer", signals=True)
        gemm(1, waits=True)
        other = threading.Timer(0.3, on_second_gpu); other.start()
        gemm(10); other.join()
    """
    assert flops(unhindered(body)) == (11, 2, 1, 0)


def test_a_tick_gives_up_beside_a_resident_kernel(unhindered):
    body = "gemm(1, 'server', stream=9, waits=True); time.sleep(1.2); launch('side'); launch('side'); send('signal')"
    assert flops(unhindered(body, "--totals-only"))[::3] == (1, 0)


@pytest.mark.parametrize("options", [["--totals-only"], ["--strategy", "range"]])
@pytest.mark.parametrize("pause", [0.4, 1.5])
def test_after_a_pause_a_kernel_may_wait_for_a_later_product(unhindered, options, pause):
    body = f"gemm(1); time.sleep({pause}); launch('waiter', waits=True); gemm(10, stream=9, signals=True)"
    assert flops(unhindered(body, "--kernel-timeout", "5s", *options))[::3] == (11, 0)


def test_a_region_opens_beside_a_resident_kernel(cupti, unhindered):
    unhindered(f"gemm(1000); {RESIDENT}\nwith region(): send('signal'); gemm(1); gemm(10)", "--strategy", "range")
    assert flops(cupti.json("report", "run")) == (11, 2, 0, 0)


def test_a_program_ends_with_a_resident_kernel(unhindered):
    assert flops(unhindered(f"gemm(1); {RESIDENT}", "--kernel-timeout", "1s")) == (1, 1, 1, 0)


def test_counts_that_a_resident_kernel_keeps_are_missing_with_the_reason(unhindered):
    result = unhindered("gemm(1, 'server', stream=9, waits=True); os._exit(0)", "--totals-only", status=3)
    assert flops(result)[3] and "a kernel was still running" in json.dumps(result)


def test_a_gated_first_launch_is_counted_at_a_later_start(cupti, program):
    body = "device.call('cuStreamWaitValue32_v2', None, 0, 1, 0); gemm(1); gemm(10); send('signal')"
    assert flops(cupti.run(program(body), "--kernel-timeout", "1s", "--retries", "1")) == (11, 2, 0, 0)


def test_our_python_does_not_spoil_a_capture(cupti, unhindered):
    body = """
        driver = next(module for name, module in sys.modules.items() if name.endswith(".driver"))
        gemm(1000)
        device.capture(lambda: (driver.profiler_start(0), driver.synchronize(0), gemm(100)))
        gemm(1)
    """
    unhindered(body)
    assert values(cupti) == [1]


def test_a_launch_during_exit_is_missing_with_the_reason(auto, program):
    result = auto.run(program("device.call('standin_repeat_at_exit'); gemm(1)"), status=3)
    assert flops(result) == (1, 1, 0, 1) and result["starts"] == 1 and "while it exited" in json.dumps(result)


@pytest.mark.parametrize("ending", ["os.execv('/bin/true', ['true'])", "import ctypes; ctypes.CDLL(None)._exit(0)"])
def test_what_the_program_has_waited_for_survives_an_abrupt_end(unhindered, ending):
    assert flops(unhindered(f"gemm(1); gemm(10); send('synchronize'); {ending}")) == (11, 2, 0, 0)


def test_an_old_driver_and_libcupti_count_the_same(cupti, unhindered):
    cupti.set_cupti(old_driver=1, version=28)
    body = """
        library = next(module for name, module in sys.modules.items() if name.endswith(".library"))
        gemm(1000)
        with region(): gemm(1); time.sleep(1.2); launch("add"); gemm(10)
        library.step_aside(); gemm(100)
    """
    assert flops(unhindered(body)) == (11, 2, 1, 0)


def test_a_memset_may_be_the_first_work_of_the_timed_steps(unhindered):
    body = """
        library = next(module for name, module in sys.modules.items() if name.endswith(".library"))
        with region(): gemm(1)
        library.step_aside(); send("copy", size=4); gemm(100)
    """
    assert flops(unhindered(body)) == (1, 1, 0, 0)
