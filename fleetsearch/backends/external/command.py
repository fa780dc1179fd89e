"""Any accelerator, through the user's own program."""

import json
import math
import re
import shlex
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from fleetsearch.backends.base import BatchingBackend, Product
from fleetsearch.backends.external.children import MOST_OUTPUT_BYTES, run_program
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import DeviceError, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape
from fleetsearch_kernels.dtypes import DTYPES

SHORTEST_S = 1e-15  # any less is a program's way to say that it has no time
QUOTED_CHARS = 200  # of a line of the program's, in a message
# What printf and bc write, and JSON does not allow: nan, inf, .0005
_BARE_NUMBER = re.compile(r'(":\s*)([-+]?(?:nan|inf|[\d.]+(?:e[-+]?\d+)?))(?=\s*[,}])', re.I)


def fill_in(template: str, **values: object) -> list[str]:
    """The words of a command line, with each {name} replaced. Other braces stay as they are."""
    names = re.compile(r"\{(" + "|".join(values) + r")\}")
    return [names.sub(lambda at: str(values[at[1]]), word) for word in shlex.split(template)]


def parse_seconds(output: str, shape: Shape) -> float:
    """The time in the last result line that is not for another shape."""
    problem = 'the program printed no {"seconds": ...} line'
    for line in map(str.strip, reversed(output.splitlines())):
        try:
            if (report := _report(line)) is None:
                continue
            sides = {side: float(report[side]) for side in "mnk" if side in report}
            if any(size != getattr(shape, side) for side, size in sides.items()):
                problem = (
                    f"the result line is for another shape than {shape}: {line[:QUOTED_CHARS]!r}"
                )
                continue
            if report.get("unsupported") is True:
                raise DeviceError(FaultKind.INFEASIBLE, "the program does not support this shape")
            seconds = math.nan if isinstance(report["seconds"], bool) else float(report["seconds"])
        except (ValueError, TypeError, ArithmeticError, RecursionError):
            seconds = math.nan
        if not SHORTEST_S < seconds < math.inf:
            raise DeviceError(FaultKind.POISONED, f"no positive time in {line[:QUOTED_CHARS]!r}")
        return seconds
    raise DeviceError(FaultKind.POISONED, problem)


def _report(line: str) -> dict[str, Any] | None:
    """The fields of a result line, or None for other output. A bad one raises ValueError."""
    if line.startswith("MatMulResult,"):
        _, m, n, k, operations, rate = line.split(",")
        if m.strip().isalpha():
            return None  # a header
        seconds = float(operations) / (float(rate) * 1e12) if float(rate) > 0 else math.nan
        return {"m": m, "n": n, "k": k, "seconds": seconds}
    if not (line.startswith("{") and ('"seconds"' in line or '"unsupported"' in line)):
        return None
    report: dict[str, Any] = json.loads(_BARE_NUMBER.sub(r'\1"\2"', line))
    return report if "seconds" in report or report.get("unsupported") is True else None


@dataclass
class CommandProduct(Product):
    """A product that the user's program runs, once for each sample."""

    words: list[str]
    shape: Shape

    def run(self, count: int) -> float:
        return sum(self._once() for _ in range(count))

    def _once(self) -> float:
        try:
            status, output, errors = run_program(self.words)
        except OSError as error:
            message = f"cannot run {self.words[0]}: {error.strerror}"
            raise DeviceError(FaultKind.SETUP, message) from error
        if status is None:
            message = f"the program printed more than {MOST_OUTPUT_BYTES // 2**20} MiB"
            raise DeviceError(FaultKind.POISONED, message)
        if status:
            ended = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
            last = "".join(f": {line[:QUOTED_CHARS]}" for line in errors.strip().splitlines()[-1:])
            raise DeviceError(FaultKind.POISONED, f"the program {ended}{last}", status)
        return parse_seconds(output, self.shape)


class CommandBackend(BatchingBackend):
    """The `command` backend. The placeholders in its template say what it can be asked for."""

    def describe(self) -> Device:
        template = self.setup.command or ""
        words = shlex.split(template)
        can = Abilities(
            any_shape=False,
            dtypes=tuple(DTYPES) if "{dtype}" in template else (),
            layouts=get_args(Layout) if "{layout}" in template else ("nt",),
            batches="{batch}" in template,
        )
        return Device(
            f"{socket.gethostname()}-{self.index}",
            f"the device of {Path(words[0]).name}",
            self.setup.dtype or "bf16",
            "command",
            index=self.index,
            can=can,
        )

    def prepare_gemm(self, gemm: Gemm, seed: int) -> Product:
        device = self.describe()
        if gemm.groups:
            raise DeviceError(FaultKind.INFEASIBLE, "a program cannot be asked for groups")
        for name, can_be_told in (
            ("batch", gemm.batch == 1 or device.can.batches),
            ("layout", gemm.layout in device.can.layouts),
        ):
            if not can_be_told:
                raise DeviceError(FaultKind.INFEASIBLE, f"--command has no {{{name}}}")
        values = {"dtype": device.dtype, "device": self.index}
        values |= {"layout": gemm.layout, "batch": gemm.batch, **gemm.shape._asdict()}
        return CommandProduct(fill_in(self.setup.command or "", **values), gemm.shape)
