"""One seed's run: a fleet, a spell of faults, healing, and the verdict."""

from collections.abc import Callable
from random import Random

from kernelmesh.replication.datagram.medium import LoRa, Medium
from kernelmesh.replication.ledger.names import CENTRE
from kernelmesh.replication.link.timing import Timing
from tests.faults.audit import BrokenPromiseError, require
from tests.faults.ether import Ether
from tests.faults.mishaps import Mishaps
from tests.faults.samples import small_model
from tests.faults.verdict import busiest_hour, check_agreement, check_quiet
from tests.faults.world import TOPOLOGIES, World

_STEPS = 40
_PAUSES_S = (0.0, 0.003, 0.03, 0.3, 3.0, 30.0)
# The real methods cost several times as much, so most seeds go to the tally.
_METHODS = ("tally",) * 14 + ("omkl",) * 2 + ("consensus",)
_BUDGET = 60_000
BUDGET_CHANCE = 0.08
# A dead link is found within a heartbeat and an answer, and then dialled again.
_HEALING_S = 900.0
# Well short of a heartbeat, so that an update cannot owe its delivery to one.
_DELIVERY_S = 120.0


def run_seed(
    seed: int,
    trace: Callable[[str], None] = lambda _: None,
    datagrams: bool = False,
    revisions: bool = False,
) -> World:
    """Raises BrokenPromiseError, with the command that replays it."""
    try:
        return _run(seed, trace, datagrams, revisions)
    except Exception as error:
        flags = " --datagrams" * datagrams + " --revisions" * revisions
        command = f"python -m tests.faults --seed {seed} --trace{flags}"
        raise BrokenPromiseError(f"seed {seed}: {error!r}; replay it with `{command}`") from error


def _run(seed: int, trace: Callable[[str], None], datagrams: bool, revisions: bool) -> World:
    random = Random(seed)
    topology = TOPOLOGIES[seed % len(TOPOLOGIES)]
    method = "consensus" if revisions else _METHODS[seed % len(_METHODS)]
    budget = _BUDGET if random.random() < BUDGET_CHANCE else 0
    options: dict[str, object] = {"bytes_per_hour": budget}
    if method == "tally":
        options["acknowledged"] = random.random() < 0.4
    world = World(*small_model(method, **options), seed=random.getrandbits(64))
    # Otherwise the long waits below would pass for the stream's usual gaps, and put off settling.
    world.timing = Timing(pause_gaps=0)
    world.has_second_stream = method == "tally" and not budget and random.random() < 0.3
    world.latency_s = random.choice([0.002, 0.05, 1.0])
    world.stall_chance = random.choice([0.0, 0.02, 0.2])
    if datagrams:
        world.ether = _draw_ether(world, random, has_radio=topology != "fusion")
        trace(f"{world.ether.medium}, for {world.ether.share:.0%} of links")
    world.build(topology, random.randint(3, 4 if topology in ("mesh", "fusion") else 6))
    trace(f"{method} {options} on a {topology} of {len(world.devices)}")

    _wreak_havoc(world, 5 if method == "consensus" else 1, revisions, trace)
    trace(f"{world.now:9.3f} the faults are over")
    world.stall_chance = 0.0
    if world.ether:
        world.ether.loss = 0.0
    # A budget may have been used up, and then nothing moves for an hour.
    metered_s = 7500.0 if budget else 0.0
    for wait_s in (_HEALING_S, _HEALING_S if datagrams else _DELIVERY_S):
        for device in world.devices:
            if device.running and device.name != CENTRE:
                device.feed(5 if method == "consensus" else 1)
        world.run_for(wait_s + metered_s)
        check_agreement(world)
    check_quiet(world, _HEALING_S)
    for device in world.devices:
        require(not budget or device.name == CENTRE or busiest_hour(device) <= budget, "overspent")
    return world


def _draw_ether(world: World, random: Random, has_radio: bool) -> Ether:
    radio = LoRa(7, 500, 0.1) if has_radio and random.random() < 0.4 else None
    frame_bytes = random.choice([51, 51, 100, 1200]) if radio is None else 51
    medium = Medium(frame_bytes, longest_s=60.0, idle_s=120.0, radio=radio)
    ether = Ether(world, medium, share=random.choice([1.0, 1.0, 0.5]))
    ether.loss, ether.repeat_chance = random.choice([0.0, 0.1, 0.3]), random.choice([0.0, 0.2])
    return ether


def _wreak_havoc(world: World, rows: int, revisions: bool, trace: Callable[[str], None]) -> None:
    random, mishaps = world.random, Mishaps(world)
    # A few kinds at a time reach deeper states than all kinds at once.
    menu = random.sample(mishaps.menu(), random.randint(2, 8))
    menu += mishaps.revisions() * revisions
    pauses_s = random.sample(_PAUSES_S, 3)
    for _ in range(_STEPS):
        world.run_for(random.choice(pauses_s))
        device = random.choice(world.devices)
        if not device.awake:
            continue
        if random.random() < 0.45:
            mishap = random.choice(menu)
            trace(f"{world.now:9.3f} {mishap.__name__} {device}")
            mishap(device)
        elif device.name != CENTRE:
            trace(f"{world.now:9.3f} feed {device}")
            device.feed(rows * random.randint(1, 2))
    world.run_for(max(0.0, mishaps.over_at - world.now) + 0.001)
