#!/usr/bin/env python3
"""What `advise` costs. No GPU runs.

python scripts/bench/advise.py wall      the command and the function, usual and ten times that
python scripts/bench/advise.py samples   each stage's samples, and its time on a modelled H200
python scripts/bench/advise.py experts   the same for experts; it compiles our grouped kernels
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any
from unittest import mock

import device_time  # which also puts the tests on the path
from commands import SLEEPER, seconds

from tests.commands.advise.configs import DEEPSEEK, LLAMA, llama_like
from tests.standin import Card, Machine, environment
from tests.standin.machine import FOLDER

MISALIGNED = LLAMA | {"intermediate_size": 10922, "vocab_size": 50257}
EXPERTS = llama_like("qwen3_moe", 2048, 6144, 32, 4, 48, 151936, moe_intermediate_size=800)
EXPERTS |= {"num_experts": 128, "num_experts_per_tok": 8}
MODELLED = {
    "samples": {
        "Llama 3.1 8B with two misaligned sizes (target 30 s)": MISALIGNED,
        "the same with a head_dim, so that the hidden size can move": MISALIGNED
        | {"head_dim": 128},
        "Llama 3.1 8B as it is": LLAMA,
    },
    "experts": {"128 experts of width 800": EXPERTS},
}


def written(config: dict[str, Any]) -> str:
    Path("config.json").write_text(json.dumps(config))
    return "config.json"


def wall() -> None:
    os.environ |= {"PYTHONPATH": os.pathsep.join(sys.path), "SLEEP_S": "0"}
    for scale in 1, 10:
        tokens = ",".join(str(2 ** (13 - i)) for i in range(scale))
        deep = written(DEEPSEEK | {"num_hidden_layers": 61 * scale})
        model = {"config": deep, "tokens": tokens, "ep": 8}
        for what, arguments in (
            (f"--list, {61 * scale} layers (target 0.5 s)", model | {"list": True}),
            (f"advice, {61 * scale} layers", model | {"inference": True, **SLEEPER}),
        ):
            options = [f"--{k}" if v is True else f"--{k}={v}" for k, v in arguments.items()]
            command_s = seconds("-m", "fleetsearch", "advise", *options)
            function_s = seconds("-c", f"import fleetsearch; fleetsearch.advise(**{arguments!r})")
            sizes = f"{what}, {scale} of --tokens"
            print(f"{sizes:52} CLI {command_s:6.2f} s  Python {function_s:6.2f} s", flush=True)


def modelled(configs: dict[str, dict[str, Any]]) -> None:
    from fleetsearch.measuring.bench import Bench
    from tests.inprocess import in_process, run_cli

    samples: Counter[str] = Counter()
    stage_s: dict[str, float] = {}
    run = Bench.run

    def counted(bench: Bench, all_turns: Any, doing: str) -> None:
        start_s = device_time.now_s()
        run(bench, all_turns, doing)
        samples[doing] += sum(len(each) for turns in all_turns for each in turns.samples.values())
        stage_s[doing] = stage_s.get(doing, 0) + device_time.now_s() - start_s

    for each in (*device_time.pretences(), mock.patch.object(Bench, "run", counted)):
        each.start()
    for name, config in configs.items():
        samples.clear()
        stage_s.clear()
        with in_process() as hosts:
            hosts.gpus = 1
            printed = run_cli("advise", "--local", "--config", written(config)).stdout
        total_s = device_time.START_S + sum(stage_s.values())
        print(f"{name}: {samples.total()} samples, {total_s:.1f} s modelled")
        print(f"  {'starting (assumed)':46}{device_time.START_S:11.1f} s")
        for doing, took_s in stage_s.items():
            print(f"  {doing:46}{samples[doing]:5}{took_s:6.1f} s")
        said = [x for x in printed.splitlines() if x.startswith("Advice") or "timed the" in x]
        print(*said, sep="\n", flush=True)


def main() -> int:
    if len(sys.argv) != 2 or (part := sys.argv[1]) not in ("wall", *MODELLED):
        sys.exit(__doc__)
    script = str(Path(__file__).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if part == "wall":
            wall()
        elif FOLDER in os.environ:
            modelled(MODELLED[part])
        else:
            variables = os.environ | environment(
                Path(folder), Machine([Card.h200()], compute=False)
            )
            variables.pop("CUDA_VISIBLE_DEVICES", None)
            return subprocess.run([sys.executable, script, part], env=variables).returncode
    return 0


if __name__ == "__main__":
    sys.exit(main())
