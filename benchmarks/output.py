"""The Markdown tables and the chart."""

from statistics import median

from tabulate import tabulate

from .tokenizers1_worker import PEER_LABEL as TOKENIZERS_1

# Workload -> panel title.
_CHART_PANELS = {
    "server, no stops": "200 streams at once: time per token (lower is better)",
    "server, usual stops": "The same, with stop strings for each request",
}
# docs/performance.md shows every row whose peer is tokenizers 1.x, and these (workload, peer) rows.
_PUBLISHED_ROWS = {
    ("server, no stops", "tokenizers 0.23 or fastokens"),
    ("server, usual stops", "tokenizers 0.23 or fastokens"),
    ("server, stops that every token may begin", "tokenizers 0.23 or fastokens"),
    ("server, slowest round of 200 steps", "the limit"),
    ("memory per stream", "the limit"),
    ("one long stream, replayed", "splintr"),
    ("feed, 8 ids per call", "DecodeStream"),
    ("step and pop_spans", "offsets from DecodeStream"),
    ("step, inferred table", "TextIteratorStreamer"),
    ("step, sliding window", "TextIteratorStreamer"),
    ("TextIteratorStreamer", "transformers"),
    ("decode, list of 16", "sentencepiece"),
    ("decode, list of 512", "transformers"),
    ("decode, list of 512", "sentencepiece"),
    ("decode, list of 512", "tiktoken"),
    ("batch_decode, 32 x 512 array", "tiktoken"),
    ("decode of 512 valid ids under install()", "without install()"),
    ("wrapping, to the first token", "loading"),
    ("safedecode decode, 100 ids", "a script"),
}


def format_summary(results, *, is_published):
    """Return one row per workload and peer, with the medians over its cases and its worst case."""
    lines = ["| Work | Peer | safedecode | Peer's | Ratio | Worst case | Floor |", "|---" * 7 + "|"]
    for group in _group_results(results):
        first = group[0]
        if _is_published(first) != is_published:
            continue
        worst = _find_worst(group)
        mismatch_count = sum(not result.outputs_agree for result in group)
        cells = [
            first.workload,
            first.peer + (f" (other text in {mismatch_count})" if mismatch_count else ""),
            f"{_format_number(median(result.cost for result in group))} {first.unit}",
            _format_number(median(result.peer_cost for result in group)),
            _format_ratio(median(result.ratio for result in group)),
            _format_ratio(worst.ratio) + (f" ({worst.case})" if len(group) > 1 else ""),
            _format_floor(worst.floor),
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def format_floor_misses(results):
    lines = []
    for group in _group_results(filter(_is_below_floor, results)):
        worst = _find_worst(group)
        lines.append(
            f"- {worst.workload}, beside {worst.peer}: {len(group)} below {_format_floor(worst.floor)}, "
            f"down to {_format_ratio(worst.ratio)} ({worst.case})"
        )
    return "\n".join(lines)


def format_details(results):
    headers = "workload", "peer", "case", "safedecode", "peer's", "unit", "ratio", "floor", "notes"
    rows = [
        [
            result.workload,
            result.peer,
            result.case,
            _format_number(result.cost),
            _format_number(result.peer_cost),
            result.unit,
            _format_ratio(result.ratio),
            _format_floor(result.floor),
            _format_notes(result),
        ]
        for group in _group_results(results)
        for result in group
    ]
    return tabulate(rows, headers, disable_numparse=True)


def draw_chart(results, path):
    import matplotlib

    matplotlib.use("svg")
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "safedecode"})
    figure, panels = pyplot.subplots(len(_CHART_PANELS), figsize=(7, 2.8), layout="constrained", sharex=True)
    for axes, (workload, title) in zip(panels, _CHART_PANELS.items(), strict=True):
        group = [result for result in results if (result.workload, result.peer) == (workload, TOKENIZERS_1)]
        times = [median(result.peer_cost for result in group), median(result.cost for result in group)]
        bars = axes.barh([TOKENIZERS_1, "safedecode"], times, color=["#8c959f", "#1a7f37"])
        axes.bar_label(bars, fmt="%.0f ns", padding=4)
        axes.set_title(title, loc="left", fontsize=11)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
        axes.set_xticks([])
        axes.margins(x=0.12)
    figure.savefig(path, metadata={"Date": None})


def _group_results(results):
    """Group by workload and peer, in the order of first occurrence."""
    groups = {}
    for result in results:
        groups.setdefault((result.workload, result.peer), []).append(result)
    return list(groups.values())


def _find_worst(group):
    return min(group, key=lambda result: result.ratio)


def _is_published(result):
    return result.peer == TOKENIZERS_1 or (result.workload, result.peer) in _PUBLISHED_ROWS


def _is_below_floor(result):
    return result.floor is not None and result.ratio < result.floor


def _format_notes(result):
    conditions = {"BELOW FLOOR": _is_below_floor(result), "OTHER TEXT": not result.outputs_agree}
    return ", ".join(note for note, applies in conditions.items() if applies)


def _format_number(value):
    decimal_count = 0 if value >= 20 else 1 if value >= 2 else 2
    return f"{value:,.{decimal_count}f}"


def _format_ratio(ratio):
    return f"{_format_number(ratio)}x"


def _format_floor(floor):
    return "" if floor is None else f"{floor:g}x"
