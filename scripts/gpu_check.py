"""Check fleetsearch on this machine's GPU: its answers, its recovery, and its speed targets.

    python scripts/gpu_check.py              the default steps, in about seven minutes
    python scripts/gpu_check.py grid repeat  only these; `all` runs every step

Each step has its own process and time limit, and one that fails does not stop the rest. The speed
targets are set for an H100 or H200 SXM. On other GPUs the figures are shown but not judged.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gpu_run import ROOT, Run, Skipped
from gpu_steps import STEPS

from fleetsearch.backends.nvidia import nvml
from fleetsearch.backends.nvidia.requirements import check_cuda_install
from fleetsearch.cli.output import print_table
from fleetsearch.records.errors import RunError

DEFAULT_BUDGET_S = 540.0
GRACE_S = 10.0  # for a search to end its workers after an interrupt
TARGET_MODELS = " H100 80GB HBM3", " H200"  # the SXM cards' names end so


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(
        f"  {name:<12}{step.function.__doc__}{'' if step.default else ' Only by name.'}"
        for name, step in STEPS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog=f"steps:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("steps", nargs="*", metavar="STEP")
    parser.add_argument("--device", help="the GPU's index or UUID (default: the first visible)")
    parser.add_argument("--out", type=Path, default=Path("gpu_check.json"))
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the steps out")
    parser.add_argument(
        "--result", type=Path, help=argparse.SUPPRESS
    )  # makes this a step's process
    arguments = parser.parse_args()
    if unknown := set(arguments.steps) - {*STEPS, "all"}:
        parser.error(f"no step is called {', '.join(sorted(unknown))}: see --help")
    arguments.out = arguments.out.absolute()
    return arguments


def choose_gpu(wanted: str | None) -> nvml.LocalGpu:
    wanted = wanted or os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0]
    for gpu in nvml.local_gpus():
        if wanted == str(gpu.index) or gpu.uuid.startswith(wanted):
            check_cuda_install()
            return gpu
    raise RunError(f"this machine has no NVIDIA GPU {wanted}".strip())


def run_here(arguments: argparse.Namespace) -> None:
    """Run one step, saving its checks as they come, so that a hang or a crash keeps them."""
    result: dict[str, Any] = {"checks": []}
    run = Run(arguments.device, arguments.small, arguments.out)
    try:
        for check in STEPS[arguments.steps[0]].function(run):
            result["checks"].append(asdict(check) | {"met": check.met})
            arguments.result.write_text(json.dumps(result))
    except Skipped as reason:
        result |= {"outcome": "skipped", "note": str(reason)}
    except Exception as error:
        result["note"] = " ".join(f"{type(error).__name__}: {error}".split())[-300:]
        raise
    finally:
        arguments.result.write_text(json.dumps(result))


def run_apart(
    name: str, limit_s: float, gpu: nvml.LocalGpu, arguments: argparse.Namespace, folder: Path
) -> dict[str, Any]:
    saved, start = folder / f"{name}.json", time.monotonic()
    command = [sys.executable, Path(__file__).resolve(), name, "--device", gpu.uuid]
    command += ["--out", arguments.out, "--result", saved]
    if arguments.small:
        command.append("--small")
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    mask = {} if STEPS[name].every_gpu else {"CUDA_VISIBLE_DEVICES": gpu.uuid}
    process = subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | mask | {"PYTHONPATH": paths},
        stdout=sys.stderr,
        start_new_session=True,
    )
    try:
        status = process.wait(limit_s)
    except subprocess.TimeoutExpired:
        status = None
    finally:
        if process.poll() is None:
            stop(process)
    result = {"name": name, "seconds": time.monotonic() - start, "checks": [], "note": ""}
    with suppress(OSError, ValueError):
        result |= json.loads(saved.read_text())
    if status is None:
        result |= {"outcome": "timed out", "note": f"stopped after {limit_s:.0f} s"}
    return judged(result, status, gpu.name)


def judged(result: dict[str, Any], status: int | None, model: str) -> dict[str, Any]:
    """A step's result with its outcome. One that timed out or was skipped already has it."""
    for check in result["checks"]:
        if check["is_speed"] and not model.endswith(TARGET_MODELS):
            check["met"] = None
    missed = [check for check in result["checks"] if check["met"] is False]
    if status or not all(check["is_speed"] for check in missed):
        return result | {"outcome": "failed"}
    return {"outcome": "missed" if missed else "passed"} | result


def stop(process: subprocess.Popen[bytes]) -> None:
    """End a step's process group. One stuck in the driver may never exit, so waits are bounded."""
    for how, patience_s in (signal.SIGINT, GRACE_S), (signal.SIGKILL, 1.0):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(patience_s)


def show(results: list[dict[str, Any]]) -> None:
    verdicts = {True: "ok", False: "NO", None: "-"}
    rows = []
    for result in results:
        rows.append(
            (result["name"], f"{result['outcome']} in {result['seconds']:.0f} s", "", "", "")
        )
        for check in result["checks"]:
            bounds = (">=", check["least"]), ("<=", check["most"])
            target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
            rows.append(
                ("", check["what"], f"{check['value']:.4g}", target, verdicts[check["met"]])
            )
    print_table(("step", "check", "value", "target", "met"), rows, left=2)
    for result in results:
        if result["note"]:
            print(f"{result['name']}: {result['note']}")


def main() -> int:
    arguments = parse_arguments()
    if arguments.result:
        run_here(arguments)
        return 0
    try:
        gpu = choose_gpu(arguments.device)
    except RunError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    defaults = [name for name, step in STEPS.items() if step.default]
    names = list(STEPS) if "all" in arguments.steps else arguments.steps or defaults
    deadline = time.monotonic() + (float("inf") if arguments.steps else DEFAULT_BUDGET_S)
    driver, cuda = nvml.driver_versions()
    results: list[dict[str, Any]] = []
    document = {"gpu": gpu._asdict(), "driver": driver, "cuda": cuda, "steps": results}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        for name in dict.fromkeys(names):
            print(f"--- {name}", file=sys.stderr, flush=True)
            limit_s = STEPS[name].limit_s * (10 if arguments.small else 1)  # an emulator is slow
            if (left_s := deadline - time.monotonic()) > 0:
                results.append(run_apart(name, min(limit_s, left_s), gpu, arguments, Path(folder)))
            else:
                unrun = {"outcome": "not run", "note": "out of time: run it by name", "checks": []}
                results.append({"name": name, "seconds": 0.0} | unrun)
            arguments.out.write_text(json.dumps(document, indent=2))
    print(f"{gpu.name} ({gpu.uuid}), driver {driver}")
    show(results)
    if not gpu.name.endswith(TARGET_MODELS):
        print("Speed was not judged: its targets are for an H100 or H200 SXM.")
    print(f"Saved to {arguments.out}")
    return int(any(result["outcome"] not in ("passed", "skipped") for result in results))


if __name__ == "__main__":
    sys.exit(main())
