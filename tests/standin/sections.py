"""The stand-in ncu's sets, sections and groups."""

import re

THROUGHPUT = "sm__throughput.avg.pct_of_peak_sustained_elapsed"
TENSOR = [f"sm__ops_path_tensor_src_{kind}" for kind in ("fp16", "bf16_dst_fp32", "tf32_dst_fp32", "fp64", "fp8")]
ENDINGS = ("", ".per_second", ".per_cycle_elapsed", ".peak_sustained", ".pct_of_peak_sustained_elapsed")
ROLLUPS = ("sum", "avg", "min", "max")
SECTIONS = {
    "SpeedOfLight": [THROUGHPUT, "gpu__time_duration.sum", "breakdown:nothing_but_text"],
    "Occupancy": ["sm__warps_active.avg.pct_of_peak_sustained_active"],
    "TensorRoofline": [f"{base}.{rollup}{end}" for base in TENSOR for rollup in ROLLUPS for end in ENDINGS],
    "Memory": [f"lts__t_sectors_{number}.{rollup}" for number in range(50) for rollup in ROLLUPS],
}
SETS = {"basic": ["SpeedOfLight", "Occupancy"], "roofline": ["SpeedOfLight", "TensorRoofline", "Memory"]}
GROUPS = {"memory__dram_table": ["dram__bytes_read.sum", "dram__bytes_write.sum"]}


def attributes(launch):
    """What every launch has in a report, whatever was asked for."""
    return {"launch__grid_size": launch["grid"], "device__attribute_warp_size": 32}


def collected(options, offered):
    """The metrics that a command line asks for."""
    names = [name for section in (*SETS.get(options.set, ()), *options.section) for name in SECTIONS[section]]
    for name in options.metrics.split(",") if options.metrics else ():
        if name.startswith("regex:"):
            full = (f"{base}.{rollup}" for base in offered for rollup in ROLLUPS)
            names += [each for each in full if re.search(name.removeprefix("regex:"), each)]
        else:
            names += GROUPS[name.removeprefix("group:")] if name.startswith("group:") else [name]
    return list(dict.fromkeys(names)) or ["dram__bytes.sum"]


def listing(options):
    if options.list_sets or options.list_sections:
        rows = SETS if options.list_sets else {name: [name] for name in SECTIONS}
        return "\n".join(f'"{name}","{", ".join(rest)}"' for name, rest in ({"Identifier": []} | rows).items())
    names = {"groups": [f"group:{name}" for name in GROUPS], "launch": ["launch__grid_size", "launch__nothing"]}
    return "\n".join(f"{name}    Counter" for name in names.get(options.query_metrics_collection, ()))
