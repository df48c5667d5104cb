"""Builds the dashboard: python deploy/grafana/dashboard.py > deploy/grafana/dashboard.json"""

from string import ascii_uppercase
from typing import Any

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as style
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${source}")
WINDOWS = ("1m", "5m", "1h", "1d")


def rate(counter: str, by: str = "") -> str:
    """The `and` leaves out series that have ended, such as those of an earlier compose run."""
    name, grouping = f"kernelmesh_{counter}_total", f" by ({by}) " if by else ""
    return f"sum{grouping}(rate({name}[$window]) and {name})"


def total(counter: str) -> str:
    return f"sum(kernelmesh_{counter}_total)"


def per_sample(counter: str, by: str = "") -> str:
    """A window with no samples gives a gap, where plain division would give infinity."""
    samples = "scored_samples" if counter.endswith("loss") else "samples"
    return f"{rate(counter, by)} / ({rate(samples, by)} > 0)"


def bits_per_sample_so_far(counter: str) -> str:
    return f"8 * {total(counter)} / ({total('samples')} > 0)"


def query(expression: str, legend: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).expr(expression).legend_format(legend)


def figure(title: str, description: str, expression: str, legend: str = "") -> stat.Panel:
    """With a legend, the panel shows that in place of the number."""
    return (
        stat.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .with_target(query(expression, legend or title).instant().ref_id("A"))
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .text_mode(style.BigValueTextMode.NAME if legend else style.BigValueTextMode.VALUE)
        .color_mode(style.BigValueColorMode.NONE)
        .graph_mode(style.BigValueGraphMode.NONE)
        .unit("short")
        .span(6 if legend else 3)
        .height(4)
    )


def chart(title: str, description: str, unit: str, lines: dict[str, str]) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).display_mode(style.LegendDisplayMode.LIST)
    panel = (
        timeseries.Panel()
        .title(title)
        .description(description)
        .datasource(SOURCE)
        .legend(legend.placement(style.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(style.TooltipDisplayMode.MULTI))
        .show_points(style.VisibilityMode.NEVER)
        .unit(unit)
        .min(0)
        .span(8)
        .height(9)
    )
    for place, (label, expression) in enumerate(lines.items()):
        panel.with_target(query(expression, label).range().ref_id(ascii_uppercase[place]))
    return panel


def wide_ranging(panel: timeseries.Panel) -> timeseries.Panel:
    """Logarithmic, except near zero, where a fleet that has nothing to say ends up."""
    scale = common.ScaleDistributionConfig().type(style.ScaleDistribution.SYMLOG)
    return panel.scale_distribution(scale.log(10).linear_threshold(1))


PAYLOAD = "Payload is every encoded update, counted once where it is made."
WIRE = "Wire is what all links carry, with all headers down to IP."
RAW = "Raw is each sample sent once as float32, with no headers, or as one message on such links."
RAW_MESSAGE = f"({per_sample('raw_sample_bytes')} + scalar(max(kernelmesh_message_overhead_bytes)))"
ERROR = "Mean squared error, or the fraction wrong, of predictions made before the label was seen."

FIGURES = [
    figure(
        "Method and data",
        "The data is named by the `data` label of the scrape targets, if they have one.",
        "count by (method, data) (kernelmesh_info)",
        legend="{{method}} · {{data}}",
    ),
    figure("Members up", "Nodes, and the fusion centre if any.", 'sum(up{job="kernelmesh"})'),
    figure("Samples learned", "By all nodes, since their first sample.", total("samples")),
    figure("Error now", ERROR, per_sample("loss")),
    figure(
        "Payload bits/sample",
        f"{PAYLOAD} Since the first sample.",
        bits_per_sample_so_far("payload_bytes"),
    ),
    figure("Wire bits/sample now", WIRE, f"8 * {per_sample('sent_bytes')}"),
    figure("Raw bits/sample", RAW, bits_per_sample_so_far("raw_sample_bytes")),
]

BITS = [
    wide_ranging(
        chart(
            "Bits per sample",
            f"{PAYLOAD} {WIRE} {RAW}",
            "short",
            {
                "payload": f"8 * {per_sample('payload_bytes')}",
                "wire": f"8 * {per_sample('sent_bytes')}",
                "sending raw samples": f"8 * {per_sample('raw_sample_bytes')}",
                "sending raw samples on such links": f"8 * {RAW_MESSAGE}",
            },
        )
    ),
    wide_ranging(
        chart(
            "Bits so far",
            f"{PAYLOAD} {WIRE} {RAW}",
            "decbits",
            {
                "payload": f"8 * {total('payload_bytes')}",
                "wire, since each member last started": f"8 * {total('sent_bytes')}",
                "sending raw samples": f"8 * {total('raw_sample_bytes')}",
            },
        )
    ),
    wide_ranging(
        chart(
            "Error",
            ERROR,
            "short",
            {"served": per_sample("loss"), "shared model alone": per_sample("network_loss")},
        )
    ),
]

BY_NODE = [
    chart(
        "Payload by node",
        PAYLOAD,
        "bps",
        {"{{instance}}": f"8 * {rate('payload_bytes', 'instance')}"},
    ),
    chart("Wire by node", WIRE, "bps", {"{{instance}}": f"8 * {rate('sent_bytes', 'instance')}"}),
    chart("Error by node", ERROR, "short", {"{{instance}}": per_sample("loss", "instance")}),
]

FLEET = [
    chart(
        "Expert or kernel weights",
        "The mean over nodes: experts of their mixtures (consensus), or kernels (omkl).",
        "percentunit",
        {"{{part}}": "avg by (part) (kernelmesh_expert_weight or kernelmesh_kernel_weight)"},
    )
    .stacking(common.StackingConfig().mode(style.StackingMode.NORMAL))
    .fill_opacity(60)
    .no_value("This method has no weights"),
    chart(
        "Peers connected",
        "Every other node in a full mesh, and one with a fusion centre.",
        "short",
        {"{{instance}}": "kernelmesh_peers_connected"},
    ).decimals(0),
    chart(
        "Trouble",
        "`kernelmesh status` gives the details.",
        "short",
        {
            "problems": "sum(kernelmesh_problems)",
            "suspect sensors": "sum(max by (origin) (kernelmesh_origin_suspect))",
            "rows dropped per second": rate("dropped"),
        },
    ).axis_soft_max(1),
]

WARNINGS = rate("warnings", "input, kind")
DOUBTS = [
    chart(
        "Answers with a warning",
        "The share of all answers, by the input that is out of range, stuck or missing.",
        "percentunit",
        {"{{input}} {{kind}}": f"{WARNINGS} / scalar({rate('predictions')} > 0)"},
    )
    .axis_soft_max(0.1)
    .no_value("No warnings"),
    chart(
        "Suspect references",
        "1 while the references disagree, and while any member suspects an origin's labels.",
        "short",
        {
            "references disagree": "max(kernelmesh_references_disagree)",
            "{{origin}}": "max by (origin) (kernelmesh_origin_suspect)",
        },
    )
    .decimals(0)
    .axis_soft_max(1),
    chart(
        "Labels that count for less",
        "Those so far out that they got under half of their weight, and those set aside.",
        "short",
        {
            "given little weight": "sum(kernelmesh_downweighted_labels)",
            "set aside": "sum(kernelmesh_set_aside_samples)",
        },
    )
    .decimals(0)
    .axis_soft_max(1)
    .no_value("This method weighs all labels alike"),
]


def build() -> str:
    window = model.VariableOption(selected=True, text=WINDOWS[0], value=WINDOWS[0])
    board = (
        dashboard.Dashboard("kernelmesh")
        .uid("kernelmesh")
        .refresh("5s")
        .time("now-15m", "now")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("source").label("Source").type("prometheus"))
        .with_variable(
            dashboard.IntervalVariable("window")
            .label("Average over")
            .values(",".join(WINDOWS))
            .current(window)
        )
    )
    panels: list[Any] = [*FIGURES, *BITS, *BY_NODE, *FLEET, *DOUBTS]
    for number, panel in enumerate(panels, 1):
        board.with_panel(panel.id(number))
    return JSONEncoder(sort_keys=True, indent=1, ensure_ascii=False).encode(board.build())


if __name__ == "__main__":
    print(build())
