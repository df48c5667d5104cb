"""`kernelmesh status`."""

import json
from pathlib import Path

import click

from kernelmesh.cli.display import format_bytes, print_table
from kernelmesh.learners.registry import WATCH_METHOD
from kernelmesh.service.options import client_options
from kernelmesh.service.transports.address import Address
from kernelmesh.service.transports.calls import TIMEOUT_S, calling
from kernelmesh.service.transports.messages import status_to_dict
from kernelmesh.v1.node_pb2 import ContributionStatus, PeerStatus, Status, StatusRequest


@click.command("status")
@client_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(node: Address, tls: Path | None, as_json: bool) -> None:
    """Show a node or a fusion centre, and the fleet as it sees it."""
    with calling(node, tls) as stub:
        status = stub.GetStatus(StatusRequest(), timeout=TIMEOUT_S)
    if as_json:
        click.echo(json.dumps(status_to_dict(status)))
        return
    _print_member(status)
    _print_fleet(status)
    for problem in status.problems:
        click.secho(f"Problem: {problem}", fg="red")


def _print_member(status: Status) -> None:
    click.secho(f"{status.name}: {status.method}, model file {status.model_digest}", bold=True)
    facts = {
        "generation": status.generation,
        "samples": f"{status.samples:,}",
        "error": _errors(status),
        "peers connected": status.peers_connected,
        "origins": status.origins,
        "shared digest": status.shared_digest,
        "payload": f"{status.payload_bits:,} bits",
        "on the wire": f"{format_bytes(status.wire_bytes)} since this process started",
        "state on disk": format_bytes(status.state_bytes),
        "dropped": _dropped(status),
    }
    if status.method == WATCH_METHOD:
        del facts["error"]  # since it has no labels
    for name, fact in facts.items():
        click.echo(f"  {name:<17}{fact}")


def _dropped(status: Status) -> str:
    counts = [each for each in status.dropped if each.count]
    return ", ".join(f"{each.count:,} {each.cause.replace('_', ' ')}" for each in counts) or "none"


def _errors(status: Status) -> str:
    if not status.scored:
        return "none yet"
    served, shared = status.loss / status.scored, status.network_loss / status.scored
    return f"{served:.4g} served, {shared:.4g} by the shared model alone"


def _print_fleet(status: Status) -> None:
    peers = {peer.name: peer for peer in status.peers}
    contributions = {each.origin: each for each in status.contributions}
    rows = []
    for name in sorted(peers.keys() | contributions.keys()):
        peer, each = peers.get(name), contributions.get(name)
        counts = ["", "", "", ""]
        if each and not each.retired:
            counts = [f"{each.samples:,}", f"{each.weight:.1%}", f"{each.updates:,}"]
            counts.append(str(each.generation))
        elif peer and not peer.updates_behind:
            counts[-1] = str(peer.generation)
        link = "this node" if name == status.name else _link(peer, each)
        lag = [f"{peer.updates_behind:,}", f"{peer.silent_seconds:.0f} s"] if peer else ["", ""]
        rows.append([name, link, *lag, *counts, _health(each)])
    if rows:
        click.echo()
        headings = ["member", "link", "behind", "silent", "samples", "weight", "updates"]
        print_table([*headings, "generation", "health"], rows, text_columns=2)


def _health(contribution: ContributionStatus | None) -> str:
    if contribution is None or not contribution.suspect:
        return ""
    return f"suspect: {contribution.reason}" if contribution.reason else "suspect"


def _link(peer: PeerStatus | None, contribution: ContributionStatus | None) -> str:
    if peer:
        return "connected"
    if contribution and contribution.retired:
        return "retired"
    return f"via {contribution.via}" if contribution and contribution.via else "no recent route"
