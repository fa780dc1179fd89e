"""An audit as gauges for Prometheus's textfile collector."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families

from fleetsearch.records.audit import WORST_FIRST, Audit, CardAudit
from fleetsearch.records.device import Device

PREFIX = "fleetsearch_audit_"
_OF_THE_RUN = {
    "passed": "1 if the latest audit ran to its end and passed.",
    "complete": "0 while an audit runs, and after one that failed or was cut short.",
    "start_timestamp_seconds": "When the latest audit began.",
    "duration_seconds": "How long it took from when its cards had opened.",
    "cards": "How many cards got each verdict, and how many of the baseline's are missing.",
    "info": "The latest audit's name and backend.",
}
_OF_CARDS = {
    "finding": "1 for each finding. One about a host or the fleet names no card.",
    "card_passed": "1 if the card passed the latest audit, with or without a warning.",
    "card_measured_timestamp_seconds": "When the audit that gave the card's figures began.",
    "card_operations_per_second": "The sustained rate of matrix multiplication.",
    "card_of_median_ratio": "That rate over the median of like cards.",
    "card_memory_bytes_per_second": "The bandwidth of a copy within the card's memory.",
    "card_sm_clock_hertz": "The measured clock under load.",
    "card_power_watts": "The power drawn under load.",
    "card_temperature_celsius": "The temperature under load.",
}

MetricLabels = tuple[tuple[str, str], ...]
Gauges = dict[tuple[str, MetricLabels], float]  # by name, without the prefix


def gauges(audit: Audit) -> Gauges:
    started = audit.started or 0.0
    found: Gauges = {
        ("passed", ()): audit.passed,
        ("complete", ()): audit.complete,
        ("start_timestamp_seconds", ()): started,
        ("duration_seconds", ()): (audit.finished or started) - started,
        ("info", _labels(backend=audit.backend, study=audit.study)): 1,
    }
    counts: Counter[str] = Counter(card.verdict for card in audit.cards)
    counts["missing"] = len(audit.missing)
    found |= {("cards", _labels(verdict=name)): counts[name] for name in (*WORST_FIRST, "missing")}
    for each in audit.fleet_findings:
        if each.code != "card_missing":
            found["finding", _labels(code=each.code, grade=each.grade)] = 1
    for gone in audit.missing:
        found["card_passed", _labels(gone.device)] = 0
        found["finding", _labels(gone.device, code="card_missing", grade="fail")] = 1
    for card in audit.cards:
        labels = _labels(card.device)
        found["card_passed", labels] = card.verdict in ("pass", "warn")
        found |= {(f"card_{name}", labels): value for name, value in _figures(card, started)}
        for each in card.findings:
            found["finding", _labels(card.device, code=each.code, grade=each.grade)] = 1
    return found


def _figures(card: CardAudit, started: float) -> Iterator[tuple[str, float]]:
    if not card.tflops:
        return
    yield "measured_timestamp_seconds", started
    for name, value, scale in (
        ("operations_per_second", card.tflops, 1e12),
        ("of_median_ratio", card.of_median, 1),
        ("memory_bytes_per_second", card.bandwidth_gbs, 1e9),
        ("sm_clock_hertz", card.reading.sm_clock_mhz, 1e6),
        ("power_watts", card.reading.power_w, 1),
        ("temperature_celsius", card.reading.temperature_c, 1),
    ):
        if value is not None:
            yield name, value * scale


def _labels(device: Device | None = None, **labels: str) -> MetricLabels:
    if device:
        labels |= {"host": device.host, "gpu": str(device.index)}
        labels |= {"uuid": device.uuid, "model": device.model}
    return tuple(sorted(labels.items()))


def lasting(text: str) -> Gauges:
    """The gauges of an earlier file that outlive a failed run: cards' figures and findings."""
    kept: Gauges = {}
    for family in text_string_to_metric_families(text):
        if not family.name.startswith(PREFIX):
            raise ValueError(f"it holds {family.name}")
        for sample in family.samples:
            name = sample.name.removeprefix(PREFIX)
            if name in _OF_CARDS and sample.labels.get("code") != "unfinished":
                kept[name, _labels(None, **sample.labels)] = (
                    0 if name == "card_passed" else sample.value
                )
    return kept


@dataclass
class _Collector:
    """Gauges in the form that prometheus_client collects."""

    values: Gauges

    def collect(self) -> Iterator[GaugeMetricFamily]:
        helps = _OF_THE_RUN | _OF_CARDS
        families = {name: GaugeMetricFamily(PREFIX + name, helps[name]) for name in helps}
        for (name, labels), value in self.values.items():
            families[name].add_sample(PREFIX + name, dict(labels), float(value))
        return (family for family in families.values() if family.samples)


def exposition(values: Gauges) -> bytes:
    return generate_latest(_Collector(values))
