"""The kernels in a conditional node's body are known from the call that made the node."""

from engines.cupti.stored import values
from harness import RECORDINGS, flops

from ncu_batch.engines.cupti.read.matching import match
from ncu_batch.engines.cupti.read.records import read_processes

GRAPHS = """
def conditional(body):
    made = device.handle("cuGraphCreate", 0)
    device.handle("standin_add_conditional_node", made, body)
    return made
gemm(1)
body = device.capture(lambda: (gemm(10, "b", "tf32"), launch("add")))
"""


def test_a_body_inside_a_body_is_counted(cupti, program):
    result = cupti.run(program(GRAPHS + "device.replay(device.instantiate(conditional(conditional(body))))"))
    assert flops(result) == (11, 2, 1, 0) and values(cupti) == [1, 10, 0] and result["starts"] == 1


def test_a_kernel_that_is_put_into_a_body_later_is_counted(cupti, program):
    changes = """
executable = device.instantiate(conditional(body))
device.replay(executable)
other = device.capture(lambda: gemm(100, "b", "fp8"))
device.call("standin_set_kernel_v1", executable, device.nodes(body)[0], other)
device.replay(executable)
"""
    assert flops(cupti.run(program(GRAPHS + changes))) == (111, 3, 2, 0)


def test_a_copy_in_a_body_is_a_copy_though_the_driver_runs_it_as_a_kernel():
    """The records are of `py_jax_graph_loops` in workloads/known, on an H200."""
    (process,) = read_processes(RECORDINGS / "jax_loop_records")
    names = [each["kernel"] for each in process.events["name"]]
    assert match(process, has_trace=True).gaps == []
    assert set(names) - {names[each] for each in process.trace["name"]} == {"memcpy128"}
    assert (len(process.trace), len(process.copies)) == (299 - 57, 22 + 57)
