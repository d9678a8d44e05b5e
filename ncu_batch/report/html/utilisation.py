"""The top of a run's page: how well the GPU was used, and what to fix first."""

from ncu_batch.efficiency import findings, utilisation
from ncu_batch.model.words import scaled
from ncu_batch.report.html.blocks import Block, cards, notice, notices, section
from ncu_batch.totals.table import Result


def utilisation_section(result: Result) -> Block | None:
    used = utilisation(result)
    items = []
    if used.step_seconds:
        rates = {"tokens": used.tokens_per_second, "samples": used.samples_per_second}
        lines = [f"{rate:,.{0 if rate >= 100 else 2}f} {noun}/s" for noun, rate in rates.items() if rate]
        items.append({"label": "step time", "value": scaled(used.step_seconds * 1e9, "ns"), "lines": lines})
    shares = (
        ("GPU idle", used.idle, "of wall time, with no kernel or copy"),
        ("HFU", used.hfu, "counted FLOPs against the peak, over wall time"),
        ("MFU", used.mfu, "analytic FLOPs against the peak, over wall time"),
        ("of peak in kernels", used.kernel_peak_share if used.peaks else None, "counted FLOPs, over kernel time"),
    )
    items += [
        {"label": name, "value": f"{share:.1%}", "lines": [text]} for name, share, text in shares if share is not None
    ]
    for noun, flops in (("token", used.flops_per_token), ("sample", used.flops_per_sample)):
        if flops:
            items.append({"label": f"a {noun}", "value": scaled(flops, "flop"), "lines": []})
    peaks = ", ".join(f"{kind} {scaled(peak, 'flop')}/s" for kind, peak in used.peaks.items())
    hints = [f"Peak: {peaks} ({used.peak_source})."] if peaks else []
    if result.details.run and not result.details.timing:
        hints.append("For step time, GPU idle, HFU and MFU, run with --steps A:B --timed-steps N.")
    return section("Utilisation", cards(items), hint=" ".join(hints))


def findings_section(result: Result) -> Block | None:
    each = "a step" if result.details.steps else "in all"
    items = [
        notice("advice", f"{place}. Save about {scaled(float(f'{found.seconds * 1e9:.2g}'), 'ns')} {each}", found.text)
        for place, found in enumerate(findings(result), 1)
    ]
    caveat = "" if result.details.timing else " They hold unless the GPU waits for the host."
    return section("What to fix first", notices(items), hint=f"The savings are estimates, and may overlap.{caveat}")
