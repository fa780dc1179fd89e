"""A modelled device with a clock of its own: it drifts, throttles, has noise and meets faults.

Use it as `backend=BACKEND`. Its settings are a Model, as JSON in the environment.
"""

import json
import math
import os
import signal
import subprocess
import sys
import time
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from fleetsearch.backends.base import Backend, Product
from fleetsearch.backends.nvidia.error_codes import cuda_fault_kind
from fleetsearch.hardware.rests import Rests
from fleetsearch.records.device import Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.health import Health
from fleetsearch.records.reading import Reading, Throttle
from fleetsearch.records.shape import Shape
from tests.limiter import Limiter

BACKEND = "tests.modelled:Modelled"
GPU_BACKEND = "tests.modelled:ModelledGpu"
VARIABLE = "MODELLED_DEVICE"
TOP_MHZ = 2000.0


@dataclass
class Model:
    tflops: float = 100.0
    noise: float = 0.0
    speeds: list = field(default_factory=list)  # by card index
    models: list = field(default_factory=list)  # by card index
    power_loss: float = 0.0  # the share of its clock that it loses within a second of load
    heat_loss: float = 0.0  # and the share that it loses as it heats
    heat_s: float = 15.0
    # A recorded H200's 16 ms burst, swinging power limiter and stale sensors: Limiter's arguments.
    limiter: dict = field(default_factory=dict)
    clock_share: float = 1.0
    throttle: int = 0
    sleep_s: float = 0.0  # real time that preparing a product takes
    open_s: list = field(default_factory=list)  # by card index, the time that opening takes
    wake_s: float = 0.0  # the load that it takes to leave its idle clock, which is half the usual
    # A rule's "do" is a CUDA error code, "exit", "segfault", "hang", "wrong" or "ecc". It applies
    # on some cards ("card"), to some shapes ("m", "not_m", a share of "shapes") or at "open",
    # for so many "times" or a random "share" of them, or "until" a file of that name exists.
    faults: list = field(default_factory=list)
    folder: str = ""  # where runs are logged, and rules count their "times"

    def environment(self):
        return {VARIABLE: json.dumps(asdict(self))}

    def log(self):
        path = Path(self.folder, "runs")
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def rate(self, shape, index=0):
        """The true burst rate: best where M and N are multiples of 128 and K is deep."""
        m, n, k = shape
        fill = m / (128 * math.ceil(m / 128)) * n / (128 * math.ceil(n / 128)) * k / (k + 64)
        speed = self.speeds[index] if self.speeds else 1.0
        return self.tflops * speed * fill * self.clock_share


class ModelledProduct(Product):
    kernel = "modelled"

    def __init__(self, card, shape, wrong):
        self.card, self.shape, self.wrong = card, shape, wrong

    def run(self, count):
        return self.card.load(count * self.shape.operations, self.shape)

    def matrices(self):
        if self.wrong:
            raise DeviceError(FaultKind.WRONG_ANSWER, "3 of 256 checksums off")


class Modelled(Backend):
    def __init__(self, setup, index, model=None, seed=None):
        super().__init__(setup, index)
        self.model = model or Model(**json.loads(os.environ.get(VARIABLE, "{}")))
        self.rng = np.random.default_rng(seed)
        self.power = self.heat = self.now_s = self.loaded_s = 0.0
        self.rests = Rests(lambda: self.now_s)
        self.limiter = Limiter(**self.model.limiter) if self.model.limiter else None
        self.run_share = 1.0  # of its clock, over the latest run
        self.ecc_errors, self.poisoned = 0, False
        if self.model.open_s:
            time.sleep(self.model.open_s[index])
        self._meet_faults(None)

    def describe(self):
        name = self.model.models[self.index] if self.model.models else "Modelled GPU"
        dtype = self.setup.dtype or "bf16"
        facts = {"index": self.index, "memory_bytes": 2**30, "max_clock_mhz": TOP_MHZ}
        return Device(f"GPU-modelled-{self.index}", name, dtype, "gpu", **facts)

    def prepare(self, shape, layout, seed):
        assert not self.poisoned, "a poisoned process was used again"
        time.sleep(self.model.sleep_s)
        return ModelledProduct(self, shape, self._meet_faults(shape))

    @property
    def share(self):
        return 1 - self.model.power_loss * self.power - self.model.heat_loss * self.heat

    def _pass(self, seconds, towards):
        self.now_s += seconds
        self.power += (towards - self.power) * -math.expm1(-seconds / (0.3 if towards else 0.02))
        self.heat += (towards - self.heat) * -math.expm1(-seconds / self.model.heat_s)

    def load(self, operations, shape):
        unthrottled_s = operations / self.model.rate(shape, self.index) / 1e12
        self._pass(unthrottled_s / 2, 1)
        seconds = unthrottled_s / self.share * (2 if self.loaded_s < self.model.wake_s else 1)
        self.loaded_s += seconds
        if self.limiter:
            seconds = self.limiter.work(seconds)
        self.run_share = unthrottled_s / seconds
        self._pass(seconds - unthrottled_s / 2, 1)
        return seconds * (1 + self.model.noise * self.rng.standard_normal())

    def rest(self, seconds):
        self._pass(seconds, 0)
        if self.limiter:
            self.limiter.idle(seconds)

    def read(self):
        top_mhz = TOP_MHZ * self.model.clock_share
        # A card that loses nothing to heat is cooled by liquid, and is soon as warm as it gets.
        celsius = 40 + 25 * (self.heat if self.model.heat_loss else self.power)
        watts, requested_mhz = 100 + 600 * self.power, top_mhz * self.share
        bits = Throttle.POWER_CAP if self.share < 0.98 else 0
        if self.limiter:
            requested_mhz, watts, recorded_c, bits = self.limiter.sensed(self.limiter.now_s)
            celsius = round(celsius) if self.model.heat_loss else recorded_c
        bits = int(bits | self.model.throttle)
        return Reading(top_mhz * self.run_share, watts, celsius, bits, requested_mhz)

    def health(self):
        return Health(ecc_uncorrected=self.ecc_errors)

    def _meet_faults(self, shape):
        """Log the run and act on the first rule that applies. True for a wrong answer."""
        action = next((r["do"] for r in self.model.faults if self._applies(r, shape)), None)
        if self.model.folder:
            run = {"card": self.index, "pid": os.getpid(), "shape": shape, "fault": action}
            run |= {"mask": os.environ.get("CUDA_VISIBLE_DEVICES"), "time": time.time()}
            with Path(self.model.folder, "runs").open("a") as log:
                log.write(json.dumps(run) + "\n")
        match action:
            case "exit":
                os._exit(1)
            case "segfault":
                os.kill(os.getpid(), signal.SIGSEGV)
            case "hang":
                self._hang()
            case "ecc":  # a broken card that passes for a full one
                self.ecc_errors = 1
                raise DeviceError(FaultKind.INFEASIBLE, "CUDA error 2", 2)
            case int(code):
                self.poisoned = cuda_fault_kind(code) == FaultKind.POISONED
                raise DeviceError(cuda_fault_kind(code), f"CUDA error {code}", code)
        return action == "wrong"

    def _applies(self, rule, shape):
        if (shape is None) != rule.get("open", False):
            return False
        if self.index not in rule.get("card", [self.index]):
            return False
        if shape and (shape.m not in rule.get("m", [shape.m]) or shape.m in rule.get("not_m", [])):
            return False
        if Path(self.model.folder, rule.get("until", "never")).exists():
            return False
        if "shapes" in rule:  # the same share of the shapes, wherever they run
            mixed = zlib.crc32(json.dumps([rule, shape]).encode())
            return np.random.default_rng(mixed).random() < rule["shapes"]
        if "times" in rule:
            with Path(self.model.folder, f"rule-{self.model.faults.index(rule)}").open(
                "a"
            ) as tally:
                tally.write(".")
                return tally.tell() <= rule["times"]
        return self.rng.random() < rule.get("share", 1)

    def _hang(self):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(
            [sys.executable, "-c", "import time; time.sleep(600)"], start_new_session=True
        )
        Path(self.model.folder, f"hung-{os.getpid()}-{child.pid}").touch()
        time.sleep(600)


class ModelledGpu(Modelled):
    """Takes one of Ray's GPUs, as the CUDA backends do."""

    resource = "GPU"


def shapes_of(log):
    return [Shape(*run["shape"]) for run in log if run["shape"]]
