"""Protocols that end, and the faults in them that the proof must refuse."""

import pytest
from ir_parser import parse_ir

from tkc.backends.nvidia import hopper  # noqa: F401  (the text names its classes)
from tkc.backends.nvidia.target import target_for
from tkc.ir.deadlock import Deadlock, prove_no_deadlock
from tkc.ir.verifier import verify, verify_registers
from tkc.layout.distributed import Threads
from tkc.support.errors import InternalError

THREADS = Threads(32, 8)
PRELUDE = """
kernel k(%x = argument(x, *i32) %n = argument(n, i32) %flag = argument(flag, bool)) {
  %none = const(-1, i32)
  %zero = const(0, i32)
  %one = const(1, i32)
  %two = const(2, i32)
  %three = const(3, i32)
  %true = const(true, bool)
  %unit = const(1, i64)
  %tile = tile(%x, [%two, %two], [%unit, %unit], [%zero, %zero], [2, 2])
  %all = in_bounds(%tile)
  %buffer = alloc(i32, SharedLayout([2, 2], 4, [4, 8]), slots=4)
"""


class Text:
    """Writes protocols. The channels are named by single letters."""

    def __init__(self):
        self.count = 0

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def channel(self, name, slots, fills=1, cluster=1):
        steps = [8 << bit for bit in range((2 * slots - 1).bit_length())]
        return f"""
            %words{name} = alloc(u64, SharedLayout([{2 * slots}], 8, {steps}))
            %barriers{name} = view(%words{name}, %zero, [0])
            %{name} = channel(%barriers{name}, {fills}, cluster={cluster})
        """

    def fill(self, name, times=1, publish=False):
        slot, view = self.fresh(), self.fresh()
        text = f"{slot} = acquire(%{name}) {view} = view(%buffer, {slot}, [0, 1]) "
        text += f"load_tile(%{name}, {view}, %tile, %all) " * times
        return text + f"publish_copies(%{name}, {slot}) " * publish

    def use(self, name, meanwhile=""):
        slot = self.fresh()
        return f"{slot} = await(%{name}) {meanwhile} release(%{name}, {slot}) "

    def use_late(self, name, before="", after=""):
        """A loop that releases each slot in the next iteration."""
        loop, previous, slot, last, counter = (self.fresh() for _ in range(5))
        return f"""
            {loop} = for(%zero, %n, %one, [%none], ({counter}: i32, {previous}: i32) {{
                {before} {slot} = await(%{name}) release(%{name}, {previous}) {after}
                yield {slot}
            }})
            {last} = result({loop}, 0) release(%{name}, {last})
        """

    def loop(self, body, stop="%n"):
        return f"for(%zero, {stop}, %one, [], ({self.fresh()}: i32) {{ {body} }}) "

    def repeat(self, body):
        return f"loop([], {{ {body} yield %flag }}) "

    def branch(self, then, otherwise="", condition="%flag"):
        return f"if({condition}, {{ {then} }}, {{ {otherwise} }}) "

    def roles(self, producer, consumer):
        return f"roles({{ {producer} }}, {{ {consumer} }}, 1, true) "

    def turns(self, loop):
        return f"start_turns() take_turn() {loop} pass_turn() end_turns() "


t = Text()
GAP = "pass_turn() take_turn() "
MAILBOX = """
    %sides = alloc(u64, SharedLayout([2], 8, [8])) %both = view(%sides, %zero, [0])
    %mail = mailbox(%both, 2)
"""
RELAY = """
    %held = alloc(u64, SharedLayout([3], 8, [8, 16])) %words = view(%held, %zero, [0])
    %relay = relay(%words, 1)
"""
POST, COLLECT = "post(%relay, %n) ", "collect(%relay, i32) "
OPEN, RECEIVE = "%side = open(%mail) ", "receive(%mail, []) "


def late_release(slots):
    return t.channel("a", slots) + t.roles(t.loop(t.fill("a")), t.use_late("a"))


def two_channels(slots, consumer):
    producer = t.loop(t.fill("a") + t.fill("b") + t.fill("b"))
    return t.channel("a", 1) + t.channel("b", slots) + t.roles(producer, t.loop(consumer))


def own_channel(slots, ahead, drained, body=None):
    """One role fills its own slots, some iterations ahead."""
    first = "".join(t.fill("a") for _ in range(ahead))
    last = "".join(t.use("a") for _ in range(drained))
    return t.channel("a", slots) + first + t.loop(body or t.fill("a") + t.use("a")) + last


def counted(filled, trips):
    return t.channel("a", 3) + t.loop(t.fill("a"), filled) + t.loop(t.use("a"), trips)


def nest(inner):
    def role(step):
        return t.repeat(t.loop(t.branch(inner(step), step("a") + step("a"))) + step("a"))

    return t.channel("a", 1) + t.roles(role(t.fill), role(t.use))


def attention_backward(slots):
    """Both dots read one slot, so it is held through the gap and released in the turn."""
    consumer = t.turns(t.loop(t.use("a", GAP)))
    return t.channel("a", slots) + t.roles(t.loop(t.fill("a")), consumer)


def in_turn(inside, outside=""):
    return t.turns(t.loop(f"{inside} pass_turn() {outside} take_turn()"))


def shared_by_a_cluster(drained, before="", after=""):
    producer = t.loop(t.fill("a")) + "acquire(%a) " * drained
    return t.channel("a", 2, cluster=2) + t.roles(producer, before + t.loop(t.use("a")) + after)


def paired(producer, consumer, slots=2, fills=1):
    return t.channel("a", slots, fills) + t.roles(producer, consumer)


def dealt(epilogue, stores=""):
    products = f"enter_section(products) {t.use('a')} leave_section(products)"
    iteration = f"{products} {epilogue} enter_section(stores) {stores} leave_section(stores)"
    consumer = t.loop("%own = deal() " + t.branch(iteration, condition="%own"))
    roles = f"roles({{ {t.loop(t.fill('a'))} }}, {{ {consumer} }}, 1, true, teams=2)"
    return t.channel("a", 2) + roles


def guarded(condition):
    return RUNS + paired(t.loop(t.fill("a")), t.branch(t.use_late("a"), condition=condition))


RUNS = """
    %up = compare(gt, %one, %zero) %below = compare(lt, %zero, %n) %rises = binary(and, %up, %below)
    %down = compare(lt, %one, %zero) %above = compare(gt, %zero, %n)
    %falls = binary(and, %down, %above) %runs = binary(or, %rises, %falls)
"""
POLL = """
    loop([], {
        %seen = load(%x, %true, %zero, volatile=true) %unset = compare(eq, %seen, %zero)
        yield %unset
    })
"""
COUNT = "loop([], { atomic(add, %x, %true, %one) yield %flag }) "
ENDING = {
    "a late release": late_release(2),
    "the deepest channel": late_release(16),
    "two channels": two_channels(1, t.use("a", t.use("b") + t.use("b"))),
    "another order, with room for it": two_channels(2, t.use("b", t.use("b")) + t.use("a")),
    "one role": own_channel(3, 2, 2),
    "one role that refills after its release": own_channel(2, 2, 2, t.use("a") + t.fill("a")),
    "a constant loop, filled beforehand": counted("%three", "%three"),
    "a nest": nest(lambda step: t.repeat(step("a"))),
    "turns": attention_backward(2),
    "a barrier between turns": in_turn("", "barrier()"),
    "polling between turns": in_turn("", POLL),
    "teams": dealt(COUNT, stores=POLL),
    "rounds in a gap": MAILBOX + in_turn("", OPEN + RECEIVE),
    "a work queue": RELAY
    + paired(t.repeat(t.loop(t.fill("a")) + COLLECT), t.repeat(t.use_late("a") + POST)),
    "scalars in a row": RELAY + paired(3 * COLLECT + t.fill("a"), 3 * POST + t.use("a")),
    "a cluster": shared_by_a_cluster(2),
    "a guard round a loop": guarded("%runs"),
    "polling after the last shared slot": shared_by_a_cluster(2, after=POLL),
    "an atomic that polls nothing": shared_by_a_cluster(2, before=COUNT),
    "copies by a warp": paired(t.fill("a", publish=True), t.use("a"), fills=33),
    "a release that nothing needs": paired(t.fill("a"), "await(%a)"),
    "many loops in a row": paired(
        "".join(t.loop(t.fill("a")) for _ in range(40)), "".join(t.use_late("a") for _ in range(40))
    ),
}
RELEASED, FILLED = "released later, if at all", "filled later, if at all"
FAULTS = {
    "too few slots for a late release": (late_release(1), RELEASED),
    "a scalar that is posted after the slot is needed": (
        RELAY + paired(COLLECT + t.fill("a"), t.use("a") + POST), "posted later, if at all",
    ),
    "a scalar that is never collected": (
        RELAY + paired(t.fill("a"), POST + POST + t.use("a")), "collected later, if at all",
    ),
    "a scalar of another type": (
        RELAY + paired("collect(%relay, i64) " + t.fill("a"), POST + t.use("a")),
        "meant for another",
    ),
    "too few slots to run ahead": (own_channel(2, 2, 2), RELEASED),
    "no release": (paired(t.loop(t.fill("a")), t.loop("await(%a)")), RELEASED),
    "a release in one arm": (
        paired(t.loop(t.fill("a")), t.loop("%s = await(%a) " + t.branch("release(%a, %s)"))),
        RELEASED,
    ),
    "the wrong slot is released": (
        paired(t.fill("a") + t.fill("a") + t.fill("a"), "await(%a) " + t.use("a") + t.use("a")),
        RELEASED,
    ),
    "a release after the acquire that needs it": (
        own_channel(2, 2, 2, t.use("a", t.fill("a"))), RELEASED,
    ),
    "an await before its fill": (own_channel(2, 0, 0, t.use("a") + t.fill("a")), FILLED),
    "channels in another order": (
        t.channel("a", 1) + t.channel("b", 1)
        + t.roles(t.fill("b") + t.fill("b") + t.fill("a"), t.use("a") + t.use("b") + t.use("b")),
        RELEASED,
    ),
    "more awaits than fills": (
        paired(t.loop(t.fill("a")), t.loop(t.use("a") + t.use("a"))), FILLED,
    ),
    "more fills than awaits": (two_channels(4, t.use("a") + t.use("b")), RELEASED),
    "a drain that is too long": (own_channel(3, 2, 3), FILLED),
    "a drain that is too short": (own_channel(3, 2, 1), "never awaited"),
    "a constant loop that is too long": (counted("%two", "%three"), FILLED),
    "loops of unknown length": (counted("%n", "%n"), RELEASED),
    "other bounds": (paired(t.loop(t.fill("a"), "%two"), t.loop(t.use("a"))), "another path"),
    "another condition": (
        paired(t.branch(t.fill("a"), condition="%true"), t.branch(t.use("a"))), "another path",
    ),
    "the other arm": (paired(t.branch(t.fill("a")), t.branch("", t.use("a"))), "filled"),
    "another kind of loop": (paired(t.repeat(t.fill("a")), t.loop(t.use("a"))), "stands where"),
    "a loop in the producer alone": (paired(t.loop(t.fill("a")), t.use("a")), "nothing like it"),
    "a loop in the consumers alone": (paired(t.fill("a"), t.loop(t.use("a"))), "nothing like it"),
    "too few arrivals": (paired(t.fill("a"), t.use("a"), fills=2), FILLED),
    "too many arrivals": (paired(t.fill("a", times=2), "await(%a)"), "more often"),
    "too few threads": (paired(t.fill("a", publish=True), t.use("a"), fills=129), FILLED),
    "both roles fill": (paired(t.fill("a"), t.fill("a") + t.use("a")), "of the producer's"),
    "a producer that awaits": (paired(t.fill("a") + t.use("a"), ""), "only fills"),
    "one slot, released in a turn": (attention_backward(1), "in a turn that is still held"),
    "one role refills in the turn that releases": (
        t.channel("a", 1) + t.fill("a") + in_turn(t.use("a") + t.fill("a")) + t.use("a"),
        "in a turn that is still held",
    ),
    "a barrier in a turn": (in_turn("barrier()"), "waiting for the turn"),
    "polling in a turn": (in_turn(POLL), "waiting for the turn"),
    "a turn taken twice": (t.turns(t.loop("take_turn()")), "out of turn"),
    "a turn passed in one arm": (t.turns(t.branch("pass_turn()")), "out of turn"),
    "no first offer": ("take_turn() pass_turn() end_turns()", "out of turn"),
    "an offer left over": ("start_turns() take_turn() pass_turn()", "no `EndTurns`"),
    "a program that leaves its cluster early": (shared_by_a_cluster(1), "after this one has ended"),
    "polling before a shared slot": (shared_by_a_cluster(2, before=POLL), "been polling"),
    "a round in a turn": (MAILBOX + in_turn(OPEN + RECEIVE), "waiting for the turn"),
    "a round in the producer": (MAILBOX + t.roles(OPEN + RECEIVE, ""), "only fills channels"),
    "a round in a team": (MAILBOX + dealt(OPEN + RECEIVE), "no step for a team"),
    "a round that may not be received": (MAILBOX + OPEN + t.branch(RECEIVE), "no `Receive`"),
    "a round that is received twice": (MAILBOX + OPEN + t.loop(RECEIVE), "out of order"),
    "teams that poll": (dealt(POLL), "poll for a lock"),
    "a wrong guard": (guarded("%flag"), "may skip"),
    "a turn outside the roles": ("start_turns() " + t.roles("", "end_turns()"), "outside"),
    "a drain beyond the slots": (shared_by_a_cluster(3), RELEASED),
}  # fmt: skip


@pytest.mark.parametrize("body", ENDING.values(), ids=ENDING)
def test_a_protocol_that_ends(body):
    verify(parse_ir(f"{PRELUDE} {body} }}"), THREADS)


@pytest.mark.parametrize(("body", "reason"), FAULTS.values(), ids=FAULTS)
def test_a_fault_is_refused(body, reason):
    with pytest.raises(Deadlock, match=reason):
        prove_no_deadlock(parse_ir(f"{PRELUDE} {body} }}"), THREADS)


def test_the_verifier_names_the_wait():
    with pytest.raises(InternalError, match=r"`Acquire` at .* could hang"):
        verify(parse_ir(f"{PRELUDE} {late_release(1)} }}"), THREADS)


@pytest.mark.parametrize(
    ("warps", "right", "wrong"),
    [(8, "24, 240", "32, 240"), (8, "40, 232", "40, 160"), (16, "24, 112", "24, 120")],
)
def test_the_consumers_take_no_more_registers_than_the_producer_gives_up(warps, right, wrong):
    """Twelve warps start with 168 registers for each thread, and twenty with 96."""

    def check(registers):
        roles = f"roles({{}}, {{}}, 4, true, registers=[{registers}])"
        verify_registers(parse_ir(f"{PRELUDE} {roles} }}"), target_for("sm_90"), warps)

    check(right)
    with pytest.raises(InternalError, match="cannot share out"):
        check(wrong)
