"""The card's other parts: its memory, each SM, and its links to the host and to other cards."""

import math
from collections.abc import Iterator, Sequence
from statistics import median_high

from fleetsearch.commands.audit.verdicts.evidence import Reason
from fleetsearch.hardware.peaks import FormFactor, form_factor
from fleetsearch.records.audit import CardAudit, Grade
from fleetsearch.records.history import PcieLink

NAMED_SMS = 8
SLOW_LINK = 0.15  # of what it can carry: shared switches and a far socket cost up to four times
# DCGM's limits: PCIe replays a minute for each lane, by generation, and NVLink CRC errors a second.
REPLAYS_PER_LANE = {1: 0.15, 2: 0.3, 3: 0.48, 4: 0.96, 5: 1.92, 6: 3.84}
MOST_REPLAYS_PER_LANE = max(REPLAYS_PER_LANE.values())  # for later generations
MANY_CRC_ERRORS = 100


def parts(cards: Sequence[CardAudit]) -> Iterator[Reason]:
    """Findings on the memory, the SMs and the links of like cards."""
    links = [link for card in cards if (link := card.link_test and card.link_test.pcie)]
    usual = PcieLink(
        median_high([each.generation or 0 for each in links] or [0]),
        median_high([each.width or 0 for each in links] or [0]),
    )
    counts = [count for card in cards if (count := _active_nvlinks(card)) is not None]
    usual_nvlinks = median_high(counts or [0])
    module = form_factor(cards[0].device) == FormFactor.MODULE
    for card in cards:
        yield from _memory(card)
        yield from _sms(card)
        yield from _host_link(card, usual, module)
        yield from _nvlinks_down(card, usual_nvlinks, module)
        yield from _nvlink_errors(card)
        tests = {"SMs": card.sm_test, "host link": card.link_test, "memory": card.memory_test}
        absent = [name for name, test in tests.items() if test is None]
        if absent and card.device.kind == "gpu" and not card.unfinished:
            yield Reason(card, "not_tested", "pass", f"not tested: {', '.join(absent)}")


def _memory(card: CardAudit) -> Iterator[Reason]:
    if not (test := card.memory_test):
        return
    if test.bad_reads:
        text = f"its memory gave {test.bad_reads} bad reads, in bits {test.bad_bits:#018x}"
        if bad := test.first_bad:
            text += f", first at address {bad.address:#x}: "
            text += f"{bad.found:#018x} for {bad.expected:#018x}"
        yield Reason(card, "memory_errors", "fail", text)
    elif test.held_back or test.tested_bytes < test.total_bytes / 2:
        text = f"only {test.tested_bytes / max(test.total_bytes, 1):.0%} of its memory was tested"
        yield Reason(card, "not_tested", "pass", f"{text}: {test.held_back or 'no more was free'}")


def _sms(card: CardAudit) -> Iterator[Reason]:
    if not (test := card.sm_test):
        return
    for each in test.wrong_sms[:NAMED_SMS]:
        text = f"SM {each.sm} got {each.wrong_tiles} of its {each.tiles} tiles wrong "
        text += f"({', '.join(each.kernels)}), first {each.found:#x} for {each.expected:#x}"
        yield Reason(card, "sm_wrong", "fail", text)
    if more := test.wrong_sms[NAMED_SMS:]:
        yield Reason(card, "sm_wrong", "fail", f"{len(more)} more SMs got tiles wrong")
    if test.wrong_tiles and not test.wrong_sms:
        text = f"{test.wrong_tiles} of {test.tiles} tiles differ between SMs, and no one SM "
        yield Reason(card, "sm_wrong", "fail", f"{text}is to blame")
    if len(test.covered) < test.sm_count:
        text = f"only {len(test.covered)} of its {test.sm_count} SMs were compared"
        yield Reason(card, "not_tested", "pass", text)


def _host_link(card: CardAudit, usual: PcieLink, module: bool) -> Iterator[Reason]:
    if not (test := card.link_test):
        return
    if test.wrong_bytes:
        text = f"{test.wrong_bytes} bytes came back wrong from copies to and from the host"
        yield Reason(card, "link_errors", "fail", text)
    if not (link := test.pcie) or not (link.generation and link.width):
        return
    # A desktop's slot may well be narrower than its card. A module's never is.
    generation = max(usual.generation or 0, (link.max_generation or 0) if module else 0)
    width = max(usual.width or 0, (link.max_width or 0) if module else 0)
    if link.generation < generation or link.width < width:
        text = f"under load its PCIe link is generation {link.generation} x{link.width}, "
        yield Reason(card, "link_degraded", "warn", f"{text}not {generation} x{width}")
    if link.gbs and min(test.to_device_gbs, test.to_host_gbs) < SLOW_LINK * link.gbs:
        text = f"it copies {test.to_device_gbs:.3g} GB/s from the host and {test.to_host_gbs:.3g} "
        yield Reason(card, "link_slow", "warn", f"{text}back, on a link of {link.gbs:.3g} GB/s")
    if card.history and card.history_after:
        replays = _rise(card.history.pcie_replays, card.history_after.pcie_replays)
        allowed = math.ceil(
            link.width * REPLAYS_PER_LANE.get(link.generation, MOST_REPLAYS_PER_LANE)
        )
        if replays > allowed * max(1.0, card.loaded_s / 60):
            yield Reason(card, "link_replays", "warn", f"{replays} PCIe replays during the audit")


def _active_nvlinks(card: CardAudit) -> int | None:
    past = card.history_after or card.history
    if not past or past.nvlinks is None:
        return None
    return sum(1 for link in past.nvlinks if link.active)


def _nvlinks_down(card: CardAudit, usual: int, module: bool) -> Iterator[Reason]:
    """Findings on inactive links. A healthy card has none active if it has no bridge or peer."""
    past, active = card.history_after or card.history, _active_nvlinks(card)
    if not past or active is None:
        return
    down = [str(link.number) for link in past.nvlinks or () if not link.active]
    if active and down and module:
        yield Reason(card, "nvlink_down", "fail", f"NVLink {', '.join(down)} is down")
    elif active < usual:
        text = f"it has {active} active NVLinks, where like cards have {usual}"
        yield Reason(card, "nvlink_down", "warn", text)


def _nvlink_errors(card: CardAudit) -> Iterator[Reason]:
    if not (card.history and card.history_after):
        return
    before = {link.number: link for link in card.history.nvlinks or ()}
    for link in card.history_after.nvlinks or ():
        if (was := before.get(link.number, link)) == link:
            continue
        crc = _rise(was.crc_errors, link.crc_errors)
        replays, recoveries = (
            _rise(was.replays, link.replays),
            _rise(was.recoveries, link.recoveries),
        )
        if crc or replays or recoveries:
            many = crc >= MANY_CRC_ERRORS * max(1.0, card.loaded_s)
            grade: Grade = "fail" if replays or recoveries or many else "warn"
            text = f"{crc} CRC errors, {replays} replays and {recoveries} recoveries"
            yield Reason(card, "nvlink_errors", grade, f"NVLink {link.number} had {text}")


def _rise(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else max(0, after - before)
