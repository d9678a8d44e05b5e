"""Labels must not change what runs."""

from pathlib import Path

import pytest

COMPILED = """
def backend(graph, inputs):
    print([str(node.target).split(" at 0x")[0] for node in graph.graph.nodes])
    from torch._dynamo.backends.debugging import aot_eager
    return aot_eager(graph, inputs)

class Breaks(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(4, 4), nn.Linear(4, 4)
        self.b.register_forward_hook(lambda module, args, out: out * 2)

    def forward(self, x):
        x = self.a(x)
        torch._dynamo.graph_break()
        with torch.cuda.nvtx.range("inside"):
            x = x + 1
        return self.b(x).sigmoid()

model = nn.Sequential(Breaks(), nn.Linear(4, 4), Breaks())
opt = torch.optim.Adam(model.parameters())
fast = torch.compile(model, backend=backend)
whole = nn.Sequential(nn.Linear(4, 4), nn.GELU())
whole[0].register_forward_hook(lambda module, args, out: out + 1)
whole = torch.compile(whole, backend=backend, fullgraph=True)
in_place = Breaks()
in_place.compile(backend=backend)

@torch.compile(backend=backend)
def train(x):
    model[1](x).sum().backward()
    opt.step()

for rows in (2, 3, 5):
    x = torch.ones(rows, 4)
    in_place(whole(fast(x))).sum().backward()
    train(x)
"""


@pytest.fixture(scope="module")
def plain(run):
    return run(COMPILED, annotate=False)


@pytest.mark.parametrize("first_step", [0, 3])
def test_torch_compile_makes_the_same_graphs(run, plain, first_step):
    labelled = run(COMPILED, steps=[first_step, 99])
    assert [line for line in labelled.out if line != "START"] == plain.out
    assert len(plain.out) > 5
    assert "RecordFunction" not in labelled.err
    assert labelled.told("steps")[-1] == 3
    table = labelled.labels().columns
    products = table[table["op"].isin(["aten::mm", "aten::addmm"])]
    assert (products["module"] != "").all()
    assert set(products.loc[products["class"] == "compiled region", "phase"]) == {"forward", "backward"}


def test_the_fused_transformer_path_is_taken(run):
    ran = run("""
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
        padding = torch.tensor([[False] * 4, [False, False, True, True]])
        with torch.no_grad():
            layer(torch.ones(2, 4, 16))
            nn.TransformerEncoder(layer, 1).eval()(torch.ones(2, 4, 16), src_key_padding_mask=padding)
    """)
    assert ran.nvtx["text"].str.startswith("aten::_transformer_encoder_layer_fwd").sum() == 2
    assert "RecordFunction" not in ran.err
    assert "nested tensors" in ran.told("note")[0]
    table = ran.labels().columns
    assert table.loc[table["module"] == "TransformerEncoderLayer", "analytic_flops"].sum() >= 2 * 8 * 16 * 128


def test_torch_s_other_tools_still_work(run):
    ran = run("""
        import copy, gc, pickle, threading, weakref
        model, x = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Linear(4, 4)), torch.ones(1, 2, 4)
        with torch.profiler.profile() as profile:
            model(x)
        assert any(event.name == "aten::addmm" for event in profile.events())
        for made in torch.jit.script(model), torch.jit.trace(model, x), torch.fx.symbolic_trace(model):
            assert torch.equal(made(x), model(x))
        pickle.loads(pickle.dumps(copy.deepcopy(model)))(x)
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]) * 2
        try:
            model(torch.ones(7))
        except RuntimeError:
            print("raised")
        del made
        reference = weakref.ref(model)
        del model
        gc.collect()
        assert reference() is None
        thread = threading.Thread(target=nn.Linear(4, 4), args=(x,))
        thread.start()
        thread.join()
        x.sigmoid()
    """)
    assert ran.out == ["raised"]
    assert "RecordFunction" not in ran.err and "Leaked" not in ran.err
    last = ran.labels().columns.tail(2)
    assert last[["module", "op"]].values.tolist() == [["Linear", "aten::addmm"], ["", "aten::sigmoid"]]


def test_analytic_flops_are_torch_s_own_count(run):
    ran = run("""
        from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count
        q = torch.ones(2, 3, 16, 8, requires_grad=True)
        k = torch.ones(2, 3, 32, 8)
        nn.functional.scaled_dot_product_attention(q, k, k).sum().backward()
        print(sdpa_flop_count(q.shape, k.shape, k.shape))
        print(sdpa_backward_flop_count(q.shape, q.shape, k.shape, k.shape))
    """)
    assert ran.labels().columns["analytic_flops"].dropna().tolist() == [int(line) for line in ran.out]


def test_generate_is_one_step_of_prefill_and_decode(run):
    pytest.importorskip("transformers", reason="needs transformers")

    ran = run("", steps=[1, 2], command=(Path(__file__).parents[2] / "workloads" / "labelled.py", "generate"))
    assert (ran.out, ran.told("steps")) == (["START", "STOP"], [1, 2])
    table = ran.labels().columns
    head = table[(table["step"] == "1") & (table["module"] == "LlamaForCausalLM.lm_head")]
    assert head["phase"].tolist() == ["prefill", "decode", "decode", "decode"]
    assert set(table.loc[table["step"] == "1", "phase"]) == {"prefill", "decode"}
