"""Every figure that is measured on one data set."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from kernelmesh.member.score import losses
from kernelmesh.sim.stream import Stream, deal
from kernelmesh_research.contenders import method_named, run
from kernelmesh_research.paper.broadcast import broadcast
from kernelmesh_research.paper.choices import RETUNED, Choice
from kernelmesh_research.paper.search import fleet_errors, paper_schedules
from kernelmesh_research.paper.sets import NODES, PaperSet

LEVELS = (2, 4, 16)
_VARIANTS: dict[str, dict[str, object]] = {
    "unquantized": {},
    **{f"M={levels}": {"levels": levels} for levels in LEVELS},
    "B=5": {"batch": 5},
}
FREQUENCIES = (20, 50, 100)
# An update's size barely depends on its place in the stream.
_ROWS_TO_COUNT_BITS = 1_000


@dataclass
class Findings:
    """Errors are in the paper's units, and bits are per sample."""

    width: int
    errors: dict[str, list[float]] = field(default_factory=dict)  # one for each draw
    seconds: dict[str, float] = field(default_factory=dict)
    bits: dict[str, float] = field(default_factory=dict)
    variants: dict[str, float] = field(default_factory=dict)
    sizes: dict[int, list[float]] = field(default_factory=dict)
    orders: dict[str, float] = field(default_factory=dict)


def measure(
    data: PaperSet,
    choices: Mapping[str, Choice],
    methods: Sequence[str],
    draws: int,
    announce: Callable[[str], None],
) -> Findings:
    findings = Findings(len(data.schema.inputs))
    unit = data.published.error_unit
    for method in methods:
        announce(method)
        stream, options = choices[method].set_up(data, method)
        # GPPM has no random features to draw.
        seeds = range(1 if method == "gppm" else draws)
        results = [broadcast(stream, method_named(method), options | {"seed": s}) for s in seeds]
        findings.errors[method] = [unit * result.losses().mean() for result in results]
        findings.seconds[method] = results[0].cpu_seconds
        findings.bits[method] = results[0].payload_bits / len(stream.batch)
    if "omkl" in methods:
        announce("variants of omkl")
        stream, options = choices[RETUNED].set_up(data, "omkl")
        findings.errors[RETUNED] = [
            _error(data, stream, options | {"seed": seed}) for seed in range(draws)
        ]
        stream, options = choices["omkl"].set_up(data, "omkl")
        findings.variants = _variants(data, stream, options)
        findings.sizes = _sizes(data, stream, options)
        findings.orders = _orders(data, stream, options)
        findings.bits |= _quantized_bits(stream, options)
    return findings


def _error(data: PaperSet, stream: Stream, options: Mapping[str, object]) -> float:
    return data.published.error_unit * fleet_errors("omkl", stream, options).item()


def _variants(data: PaperSet, stream: Stream, options: dict[str, object]) -> dict[str, float]:
    if (epochs := data.published.epochs) > 1:
        passes = np.tile(np.arange(len(stream.batch)), epochs)
        stream = deal(stream.schema, stream.batch[passes], NODES)
    return {name: _error(data, stream, options | variant) for name, variant in _VARIANTS.items()}


def _sizes(data: PaperSet, stream: Stream, options: dict[str, object]) -> dict[int, list[float]]:
    return {
        count: [
            _error(data, stream, options | {"bandwidths": kernels, "frequencies": frequencies})
            for frequencies in FREQUENCIES
        ]
        for count, kernels in data.published.kernels.items()
        if count in data.published.sizes
    }


def _orders(data: PaperSet, stream: Stream, options: dict[str, object]) -> dict[str, float]:
    """What the error owes to the order of the rows, and to how easy the set is."""
    labels, classifying = stream.batch.labels, data.published.classifying
    constant = np.full(len(labels), round(labels.mean()) if classifying else labels.mean())
    shuffled = deal(stream.schema, stream.batch, NODES, shuffle=0)
    errors = {
        "shuffled": fleet_errors("omkl", shuffled, options, paper_schedules(data)).min(),
        "last-label": run("last-label", stream, {}).losses().mean(),
        "constant": losses(constant, labels, classifying).mean(),
    }
    return {name: data.published.error_unit * error for name, error in errors.items()}


def _quantized_bits(stream: Stream, options: dict[str, object]) -> dict[str, float]:
    start = deal(stream.schema, stream.batch, NODES, limit=_ROWS_TO_COUNT_BITS)
    runs = {m: broadcast(start, method_named("omkl"), options | {"levels": m}) for m in LEVELS}
    return {f"M={m}": result.payload_bits / len(start.batch) for m, result in runs.items()}
