"""From a Study to the page's text. Jinja escapes every value, in the plots' JSON as well."""

import re
import time
from collections import defaultdict
from dataclasses import replace
from typing import Any

import jinja2
import msgspec
from plotly.offline import get_plotlyjs

from fleetsearch import __version__
from fleetsearch.hardware.figures import figure, flags
from fleetsearch.hardware.figures import limit as what_holds
from fleetsearch.hardware.peaks import bandwidth_gbs, datasheet_tflops
from fleetsearch.measuring.offsets import top_trials
from fleetsearch.records.audit import WORST_FIRST, Audit
from fleetsearch.records.flags import Flag
from fleetsearch.records.roofline import Roofline
from fleetsearch.records.study import Stop, Study, Verdict, unit
from fleetsearch.records.text import counted, known, main_versions, rate
from fleetsearch.reports.page.card_facts import card_facts
from fleetsearch.reports.page.comparison import card_rows, comparisons
from fleetsearch.reports.page.fleet_plots import Mark, side_by_side
from fleetsearch.reports.page.load_plots import sustained_run, timeline
from fleetsearch.reports.page.roofline_plots import measured_roofs, size_sweep
from fleetsearch.reports.page.roofs import best_roofs, stated_roofs
from fleetsearch.reports.page.search_plots import SearchPlots
from fleetsearch.reports.trials import card_flags, device_of, limit, timing

MOST_FAULTS = 200
MOST_CARD_PAGES = 32
MOST_INFEASIBLE = 10  # a backend may decline thousands of shapes
_REMARK = re.compile(
    "^(answers not checked|speed not judged|unknown|unlike most|another)|not confirmed$"
)

TemplateValues = dict[str, Any]


def render(study: Study, storage: str) -> str:
    kind = study.info.kind
    own = _search(study, storage) if kind == "search" else _SECTIONS[kind](study)
    own["plots"] = {name: plot for name, plot in own.get("plots", {}).items() if plot}
    loader = jinja2.PackageLoader(__package__, "")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"rate": rate, "known": known, "utc": _utc, "counted": counted}
    functions = card_facts, card_flags, device_of, flags, limit, main_versions, share, timing, unit
    templates.globals |= {function.__name__: function for function in functions}
    templates.globals |= {"what_holds": what_holds, "Flag": Flag}
    return templates.get_template(f"{kind}.html.j2").render(_common(study) | own)


def share(value: float, whole: float | None) -> str:
    return known(value / whole if whole else None, ".1%")


def _utc(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _common(study: Study) -> TemplateValues:
    # What a card was blamed for comes first, so that a long list never hides it.
    declined = [each for each in study.incidents if each.verdict == Verdict.INFEASIBLE]
    others = [each for each in study.incidents if each.verdict != Verdict.INFEASIBLE]
    others.sort(key=lambda each: each.verdict in (Verdict.TRANSIENT, Verdict.SHAPE))
    return {
        "study": study,
        "info": study.info,
        "kinds": sorted({study.info.device_kind, *(c.device.kind for c in study.cards.values())}),
        "faults": others[:MOST_FAULTS] + declined[:MOST_INFEASIBLE],
        "outcomes": _outcomes(study),
        "complete": Stop.COMPLETE,
        "versions": _versions(study),
        "version": __version__,
        "now": time.time(),
        "plotly_js": get_plotlyjs,
    }


def _outcomes(study: Study) -> list[str]:
    """The faults' verdicts, each counted in shapes or cards, since it may have several faults."""
    groups = defaultdict(list)
    for each in study.incidents:
        groups[each.verdict].append(each)
    outcomes = []
    for verdict, incidents in sorted(groups.items(), key=lambda item: -len(item[1])):
        if verdict in (Verdict.SHAPE, Verdict.INFEASIBLE):
            shapes = {each.shape for each in incidents if not each.control}
            outcomes.append(counted(len(shapes), verdict))
        elif verdict in (Verdict.CARD, Verdict.UNTESTED, Verdict.BUSY):
            cards = {(each.card, each.card_name) for each in incidents}
            outcomes.append(f"{counted(len(cards), 'card')} {verdict.removeprefix('card ')}")
        else:
            outcomes.append(f"{len(incidents):,} {verdict}")
    return outcomes


def _versions(study: Study) -> dict[str, str]:
    """The versions to show. Where hosts differ, each version names its hosts."""
    hosts: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for card in study.cards.values():
        for name, version in card.device.versions.items():
            hosts[name][version].add(card.device.host)
    return study.info.versions | {
        name: "; ".join(f"{version} on {', '.join(sorted(on))}" for version, on in found.items())
        for name, found in hosts.items()
        if len(found) > 1
    }


def _search(study: Study, storage: str) -> TemplateValues:
    drawn, compared, headline = SearchPlots(study), comparisons(study), study.headline
    roofs = best_roofs(study, storage)
    plots = {f"cards-{each.name}": side_by_side([*each.marks.values()]) for each in compared}
    if study.measurements:
        plots["convergence"], plots["map"] = drawn.convergence(), drawn.size_map()
        plots["roofline"] = drawn.roofline(roofs)
    if headline and headline.sustained:
        plots["sustained"] = sustained_run(headline.sustained.measurement)
    return {
        "failures": drawn.failures,
        "most_failing": MOST_FAULTS,
        "figures": list(filter(None, (headline.burst, headline.sustained))) if headline else [],
        "cards_used": len({each.card for each in study.measurements}),
        "plots": plots,
        "stride": drawn.stride,
        "sides": drawn.sides,
        "roofs": roofs,
        "stated": stated_roofs(study),
        "top": top_trials(study),
        "comparisons": compared,
        "rows": card_rows(study, compared),
    }


def _audit(study: Study) -> TemplateValues:
    audit = msgspec.convert(study.sections.get("audit"), Audit | None)
    if not audit:
        return {"audit": None}
    groups = defaultdict(list)
    for card in sorted(audit.cards, key=lambda card: (card.device.host, card.device.index)):
        device = card.device
        like = replace(study.info, model=device.model, dtype=device.dtype, device_kind=device.kind)
        groups[like.label].append(card)
    ordered = [card for cards in groups.values() for card in cards]
    for card in ordered if audit.format == 1 else ():  # it kept its remarks among the reasons
        card.remarks = [
            each for each in card.reasons if card.verdict == "pass" or _REMARK.search(each)
        ]
        card.reasons = [each for each in card.reasons if each not in card.remarks]
    grades = {grade: [c for c in ordered if c.verdict == grade] for grade in WORST_FIRST}
    troubled = [card for grade in WORST_FIRST if grade != "pass" for card in grades[grade]]
    plots = {
        f"cards-{i}": side_by_side(
            [Mark(c.device, c.of_median, c.verdict, c.verdict) for c in cards if c.of_median]
        )
        for i, cards in enumerate(groups.values())
    }
    for i, card in enumerate(troubled[:MOST_CARD_PAGES]):
        peers = [each for each in ordered if each.device.model == card.device.model]
        plots[f"card-{i}"] = timeline(card, peers)
    causes = [each.text for each in audit.fleet_findings if each.grade != "pass"]
    return {
        "audit": audit,
        "causes": audit.findings if audit.format == 1 else causes,
        "groups": groups,
        "grades": grades,
        "troubled": troubled,
        "card_pages": MOST_CARD_PAGES,
        "kinds": sorted({card.device.kind for card in audit.cards}),
        "plots": plots,
    }


def _roofline(study: Study) -> TemplateValues:
    roofline = msgspec.convert(study.sections.get("roofline"), Roofline | None)
    if not roofline:
        return {"roofline": None}
    devices = [replace(roofline.device, dtype=dtype) for dtype in roofline.compute]
    return {
        "roofline": roofline,
        "figures": [figure(roofline.compute[d.dtype], d, datasheet_tflops(d)) for d in devices],
        "datasheet_gbs": bandwidth_gbs(roofline.device),
        "plots": {"roofs": measured_roofs(roofline), "sweep": size_sweep(roofline)},
    }


_SECTIONS = {"audit": _audit, "roofline": _roofline}
