"""The pretended machine. Like the NVML stand-in, it needs only the standard library."""

import json
import os
from dataclasses import dataclass, field
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

FOLDER = "STANDIN_FOLDER"


@dataclass
class Card:
    uuid: str
    name: str = "NVIDIA H100 80GB HBM3"
    capability: tuple[int, int] = (9, 0)
    sm_count: int = 2
    l2_bytes: int = 32 * 1024
    memory_bytes: int = 2**31
    shared_bytes: int = 227 * 1024
    clock_mhz: int = 1980
    tflops: float = 8.0  # of a product, apart from its fixed cost
    loaded_mhz: float | None = None  # what the SMs really run at in a burst, if not `clock_mhz`
    limiter: dict = field(default_factory=dict)  # a recorded power limiter: Limiter's arguments
    throttle: int = 0
    ecc: list[int] = field(default_factory=lambda: [0, 0])  # corrected, uncorrected
    xids: list[int] = field(default_factory=list)  # yet to be delivered
    remapped: list[int] = field(default_factory=lambda: [0, 0, 0, 0])
    processes: list[int] = field(default_factory=lambda: [4242])  # ids in the host's namespace
    unlisted_bytes: int = 0  # held by processes of other containers, which NVML does not list
    recovery_action: int = 0
    mig_mode: bool = False
    nvml_errors: dict[str, int] = field(default_factory=dict)  # by function; "*" for all
    nvml: dict = field(default_factory=dict)  # overrides of nvml.FACTS
    planted: dict = field(default_factory=dict)  # faults and traits for the card tests
    facts: dict = field(default_factory=dict)  # whatever an extension needs; it must suit JSON

    @classmethod
    def numbered(cls, number: int, **facts) -> "Card":
        return cls(f"GPU-{number + 0xA0:08x}-00ff-4000-8000-0123456789ab", **facts)

    @classmethod
    def h200(cls, number: int = 0, **facts) -> "Card":
        """As recorded: 862 TFLOP/s at 1,635 MHz for 16 ms, then its limiter. Too big to emulate."""
        size = {"sm_count": 132, "l2_bytes": 60 * 2**20, "memory_bytes": 139 * 2**30}
        speed = {"tflops": 862.0, "loaded_mhz": 1635.0, "facts": {"bytes_per_s": 4.1e12}}
        recorded = {"name": "NVIDIA H200", "limiter": {"name": "h200-b-minute"}}
        return cls.numbered(number, **size | speed | recorded | facts)


@dataclass
class Failure:
    """A CUresult from a driver function, or from a product's kernel if `where` is "product".

    A product's error is sticky. With code 0, the product does nothing and reports success.
    With `kernel`, a pattern such as "wgmma*", only kernels of such a name fail.
    """

    code: int
    where: str = "product"
    card: int | None = None
    shape: list[int] | None = None
    once: bool = False  # in the whole process tree
    kernel: str = "*"
    hangs: bool = False  # in place of giving the code, the product never ends


@dataclass
class Machine:
    cards: list[Card] = field(default_factory=lambda: [Card.numbered(0)])  # in CUDA's order
    driver: str = "580.65.06"
    cuda: int = 13000
    nvml_reversed: bool = False
    nvml_init_error: int = 0
    failures: list[Failure] = field(default_factory=list)
    compute: bool = True  # False: kernels, copies and memsets only take time
    host_call_s: float = 5e-6

    def visible_cards(self) -> list[Card]:
        """As CUDA reads its mask: indices or UUID prefixes, up to the first that names nothing."""
        mask = os.environ.get("CUDA_VISIBLE_DEVICES")
        if mask is None:
            return self.cards
        visible = []
        for item in mask.split(","):
            named = [
                card
                for index, card in enumerate(self.cards)
                if item == str(index) or (len(item) > 4 and card.uuid.startswith(item))
            ]
            if len(named) != 1:
                break
            visible += named
        return visible

    def failure(self, where: str, card: Card | None, shape=None, kernel="") -> Failure | None:
        for number, failure in enumerate(self.failures):
            if (
                failure.where == where
                and (failure.card is None or self.cards[failure.card] is card)
                and (failure.shape is None or list(failure.shape) == list(shape or ()))
                and fnmatch(kernel, failure.kernel)
                and (not failure.once or _first_time(f"failure-{number}"))
            ):
                log("failure", card, code=failure.code)
                return failure
        return None


@cache
def current() -> Machine:
    """This process's machine. A test may change it as it goes."""
    machine = Machine(**json.loads(Path(os.environ[FOLDER], "machine.json").read_text()))
    machine.cards = [Card(**card) for card in machine.cards]
    machine.failures = [Failure(**failure) for failure in machine.failures]
    return machine


def log(event: str, card: Card | None, **details) -> None:
    entry = {"event": event, "pid": os.getpid(), "uuid": card and card.uuid, **details}
    with Path(os.environ[FOLDER], "log.jsonl").open("a") as file:
        file.write(json.dumps(entry) + "\n")


def read_log(folder: Path, event: str) -> list[dict]:
    path = folder / "log.jsonl"
    entries = map(json.loads, path.read_text().splitlines()) if path.exists() else []
    return [entry for entry in entries if entry["event"] == event]


def _first_time(name: str) -> bool:
    try:
        Path(os.environ[FOLDER], name).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
