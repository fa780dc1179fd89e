"""The `advise` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fleetsearch.cli.options import Json, Peak, with_fleet_options
from fleetsearch.cli.progress import Progress
from fleetsearch.model.errors import Interrupted, RunError


def _size(meaning: str, *names: str) -> Any:
    return Option(*names, help=meaning, metavar="SIZE")


@with_fleet_options
def advise(
    config: Annotated[
        Path | None, Option(help="A Hugging Face config.json, or its folder.", metavar="FILE")
    ] = None,
    hidden: Annotated[int | None, _size("The hidden size. Sizes override --config.")] = None,
    mlp: Annotated[int | None, _size("The MLP's width.")] = None,
    vocab: Annotated[int | None, _size("The vocabulary.")] = None,
    heads: Annotated[int | None, _size("Attention heads.")] = None,
    kv_heads: Annotated[int | None, _size("Key-value heads.  [default: --heads]")] = None,
    layers: Annotated[int | None, _size("Layers.  [default: 32]")] = None,
    gated: Annotated[bool | None, Option(help="Whether the MLP has a gate, as in SwiGLU.")] = None,
    fused: Annotated[
        bool, Option("--fused", help="Join q, k and v, and gate and up, as Megatron and vLLM do.")
    ] = False,
    tokens: Annotated[
        int | None, _size("Tokens in one device's micro-batch.  [default: 8192]")
    ] = None,
    tp: Annotated[int | None, _size("The tensor-parallel degree.  [default: 1]")] = None,
    inference: Annotated[bool, Option("--inference", help="The forward pass only.")] = False,
    m: Annotated[int | None, _size("One product's M, in place of a model.", "--m")] = None,
    n: Annotated[int | None, _size("Its N.", "--n")] = None,
    k: Annotated[int | None, _size("Its K.", "--k")] = None,
    layout: Annotated[
        str | None, Option(help="Its layout: nt, nn or tn.  [default: nt]", metavar="XY")
    ] = None,
    tolerance: Annotated[str, Option(help="How far a size may move.", metavar="PERCENT")] = "5%",
    peak: Peak = None,
    bandwidth: Annotated[
        float | None, Option(help="The device's memory bandwidth in GB/s.")
    ] = None,
    json: Json = False,
    **fleet: Any,
) -> None:
    """Find sizes near your model's that run faster, and by how much."""
    from fleetsearch.analysis import advise as api

    try:
        with Progress() as watcher:
            results = api.advise(
                config=config,
                hidden=hidden,
                mlp=mlp,
                vocab=vocab,
                heads=heads,
                kv_heads=kv_heads,
                layers=layers,
                gated=gated,
                fused=fused,
                tokens=tokens,
                tp=tp,
                inference=inference,
                m=m,
                n=n,
                k=k,
                layout=layout,
                tolerance=tolerance,
                peak=peak,
                bandwidth=bandwidth,
                watcher=watcher,
                **fleet,
            )
    except (Interrupted, RunError) as error:
        if error.results:
            _show(error.results, json)
        raise
    _show(results, json)


def _show(results: Any, json: bool) -> None:
    from fleetsearch.cli.advise_summary import print_advice
    from fleetsearch.cli.output import print_json

    if json:
        print_json({"advice": results})
    else:
        for advice in results:
            print_advice(advice)
