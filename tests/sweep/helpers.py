"""Sweep files and sweep folders, for the tests."""

import json

from ncu_batch.sweep import open_sweep

LADDER = 134_348_800


def write(machine, models, name="sweep.yaml", **settings):
    """`models` maps each name to its command, or to all its keys. JSON is YAML."""
    listed = [{"name": key, **(it if isinstance(it, dict) else {"command": it})} for key, it in models.items()]
    (machine.folder / name).write_text(json.dumps({"models": listed, **settings}, indent=1))
    return name


def runs_by_name(machine, out="out"):
    """The runs, by name and repeat."""
    models = open_sweep(machine.folder / out)
    return {(model.name, repeat): run for model in models for repeat, run in enumerate(model.repeats, 1)}


def runs(machine, out="out"):
    return list(runs_by_name(machine, out).values())


def outcome(machine, out="out"):
    """(name, repeat, state, tensor FLOPs) of each run, as `status` has them."""
    runs = machine.json("status", out)["runs"]
    return [(r["name"], r["repeat"], r["state"], r["totals"].get("tensor_flops", {}).get("value")) for r in runs]


def attempts(machine, out="out"):
    """When each attempt of each run was begun."""
    return {path: path.stat().st_mtime_ns for path in (machine.folder / out).glob("runs/*/*/attempts/*/plan.json")}


def gated(machine, gate):
    """A ladder that, under ncu, first leaves `GATE.reached` and waits for `GATE.open`."""
    wait = f"touch {gate}.reached; until [ -e {gate}.open ]; do sleep 0.05; done"
    script = f'if [ -n "$NV_NSIGHT_INJECTION_PORT_RANGE_END" ]; then {wait}; fi; exec "$@"'
    return ["sh", "-c", script, "sh", *machine.workload("ladder")]


def files_holding(folder, text):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]
