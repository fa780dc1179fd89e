"""Turning a Hugging Face config, or the options that stand for one, into an Architecture."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fleetsearch.commands.advise import layers
from fleetsearch.commands.advise.blocks import KINDS
from fleetsearch.commands.advise.families import FAMILIES, LOOKALIKES, Family
from fleetsearch.commands.advise.fields import Fields, flattened, whole_number
from fleetsearch.commands.advise.layers import Block
from fleetsearch.records.errors import InputError

MAX_LAYERS = 10_000
ASSUMED_LAYERS = 32
_ACTIVATION = r"hidden_act(ivation)?|activation(_function)?"
# Flags that add matrices which are not counted, and the words for those.
_UNCOUNTED = {
    "add_cross_attention": "cross-attention",
    "use_attention_gate": "the attention gates",
    "use_gqa_gate": "the attention gates",
}
_MORE_TOKENS = ("num_nextn_predict_layers", "num_mtp_modules", "mtp_num_hidden_layers")


@dataclass(frozen=True)
class Architecture:
    """A model as `advise` sees it: its blocks, and the sizes that may change."""

    fields: Fields  # with `sizes` given
    blocks: dict[Block, int]  # how many of each
    sizes: dict[str, int]  # the hidden size, the vocabulary and the widths that it has
    left_out: tuple[str, ...]
    notes: tuple[str, ...]

    def has(self, *kinds: str) -> bool:
        return any(block.kind in kinds for block in self.blocks)


def architecture(
    config: Any, options: Mapping[str, int], gated: bool | None = None, fused: bool = False
) -> Architecture:
    """The architecture that a config and the options describe.

    `options` has some of OPTIONS, and they override the config. `config` is None if there is none.
    """
    options = {name: whole_number(f"--{name.replace('_', '-')}", v) for name, v in options.items()}
    notes: list[str] = []
    if config is None and ("hidden" not in options or not {"mlp", "vocab", "heads"} & {*options}):
        raise InputError("give --hidden, with --mlp, --vocab and --heads or some of them")
    values = {} if config is None else _text_model(config, notes)
    family = _family(values, gated, notes, described=config is not None or "mlp" in options)
    if fused:
        family = family.but(fused_qkv=True, fused_gate=True, stored_transposed=False)
    fields = Fields(values, family, options)
    if config is None and "layers" not in options:
        notes.append(f"{ASSUMED_LAYERS} layers and an untied embedding are assumed: see --layers.")
        fields = fields.changed({"layers": ASSUMED_LAYERS})
    count = (
        fields.optional("layers", 1) or layers.listed_layers(fields) or fields.required("layers")
    )
    if count > MAX_LAYERS:
        raise InputError(f"num_hidden_layers is {count}: the limit is {MAX_LAYERS}")
    fields = fields.changed({"layers": count})
    found = layers.blocks(fields) + _further_blocks(fields)
    if config is None:
        parts = {"attention": "heads", "mlp": "mlp", "logits": "vocab"}
        found = Counter({b: n for b, n in found.items() if parts[b.kind] in options})
    sizes = _sizes(fields, found)
    known = _with_usual_mlp(found, notes)
    left_out = tuple(block.kind for block in found if block.kind not in KINDS)
    return Architecture(fields.changed(sizes), known, sizes, left_out, tuple(notes))


def _text_model(config: Any, notes: list[str]) -> dict[str, Any]:
    if not isinstance(config, Mapping):
        raise InputError("a config is one JSON object, with fields such as hidden_size")
    values = dict(config)
    thinker = config.get("thinker_config")
    outer = thinker if isinstance(thinker, Mapping) else config
    for name in "text_config", "llm_config", "language_config":
        if isinstance(nested := outer.get(name), Mapping):
            values = {k: outer[k] for k in ("vocab_size", "tie_word_embeddings") if k in outer}
            values |= nested
            if _saved_by_version_5(config) and "tie_word_embeddings" in outer:
                values["tie_word_embeddings"] = outer["tie_word_embeddings"]
            if not values.get("model_type") and str(outer.get("model_type")) in FAMILIES:
                values["model_type"] = outer["model_type"]
            notes.append(f"Only the language model under {name} is counted.")
            break
    if cause := _uncountable(values):
        raise InputError(
            f"the config's {cause} describes layers that cannot be counted: "
            "ask about the rest with --hidden, --mlp and --vocab, or with --m, --n and --k"
        )
    if any(map(values.get, _MORE_TOKENS)):
        notes.append("The layers for multi-token prediction are not counted.")
    if values.pop("quantization_config", None) or config.get("quantization_config"):
        notes.append("The config's quantization is not applied, and may allow only some sizes.")
    return flattened(values)


def _saved_by_version_5(config: Mapping[str, Any]) -> bool:
    """Whether transformers 5 or later saved it. There the outer model says if its head is tied."""
    return bool(re.match(r"[5-9]\.", str(config.get("transformers_version"))))


def _uncountable(values: Mapping[str, Any]) -> str | None:
    if values.get("is_encoder_decoder"):
        return "is_encoder_decoder"
    if values.get("word_embed_proj_dim") not in (None, values.get("hidden_size")):
        return "word_embed_proj_dim"
    return "model_type" if values.get("model_type") in LOOKALIKES else None


def _family(
    values: dict[str, Any], gated: bool | None, notes: list[str], described: bool
) -> Family:
    name = str(values.get("model_type") or "")
    if not (family := FAMILIES.get(name)):
        family = FAMILIES["gpt2"] if "n_embd" in values and not name else _guessed(values)
        if name:
            notes.append(
                f"The model type {name[:40]!r} is not known: only the layers listed count."
            )
        if name and values.get("tie_word_embeddings") is None:
            family = family.given(tie_word_embeddings=True)  # transformers 4 saves only "false"
            notes.append("The config has no tie_word_embeddings, so they are assumed to be tied.")
        if gated is None and described:
            kind, fix = ("gated", "--no-gated") if family.gated else ("not gated", "--gated")
            notes.append(f"The MLP is assumed to be {kind}; otherwise give {fix}.")
    return family if gated is None else family.but(gated=gated)


def _guessed(values: Mapping[str, Any]) -> Family:
    activation = next((v for k, v in values.items() if re.fullmatch(_ACTIVATION, str(k))), "silu")
    return Family(gated=bool(re.search("silu|swish|glu", str(activation).lower())))


def _further_blocks(fields: Fields) -> Counter[Block]:
    in_each, once = list(fields.family.in_each_layer), [*fields.family.once, "logits"]
    if fields.optional("hidden_size_per_layer_input"):
        in_each.append("layer_input")
        once.insert(0, "layer_inputs")
    if fields.optional("hc_mult") > 1 and "hyper_connections" not in in_each:
        once.append("the hyper-connections")
    once += [words for name, words in _UNCOUNTED.items() if fields.values.get(name)]
    each = Counter(dict.fromkeys(map(Block, in_each), fields.required("layers")))
    return each + Counter(map(Block, once))


def _sizes(fields: Fields, found: Counter[Block]) -> dict[str, int]:
    kinds = {block.kind for block in found}
    sizes = {"hidden": fields.required("hidden")}
    if "mlp" in kinds:
        sizes["mlp"] = fields.given.get("mlp") or _usual_own_width(found) or _dense_width(fields)
    if "experts" in kinds:
        # --mlp means the experts' width where there is no dense layer.
        asked = None if "mlp" in kinds else fields.given.get("mlp")
        own = Fields(fields.values, fields.family) if fields.has("dense_mlp") else fields
        sizes["expert_mlp"] = asked or fields.optional("expert_mlp", 1) or own.required("mlp")
        if shared := fields.optional("shared_mlp"):
            sizes["shared_mlp"] = shared
    if "logits" in kinds:
        sizes["vocab"] = fields.required("vocab")
    return sizes


def _dense_width(fields: Fields) -> int:
    if fields.flag(
        "block_auto_adjust_ff_dim"
    ):  # LFM2 gives the width that an ungated MLP would have
        width = 2 * (fields.optional("block_ff_dim") or fields.required("mlp")) // 3
        if fields.values.get("block_ffn_dim_multiplier", 1) != 1:
            raise InputError("the config's block_ffn_dim_multiplier is not 1: give --mlp")
        return width + -width % fields.required("block_multiple_of")
    if fields.family.mlp_counts_gate:
        return -(-fields.required("mlp") // 2)
    if fields.has("shared_mlp") and fields.has("experts") and not fields.optional("experts"):
        return fields.required("shared_mlp")  # a Granite with no experts keeps only the shared MLP
    factor = fields.optional("expansion_ratio") or fields.family.mlp_factor
    width = (
        fields.optional("dense_mlp", 1)
        or fields.optional("mlp", 1)
        or factor * fields.required("hidden")
    )
    return width or fields.required("mlp")


def _usual_own_width(found: Counter[Block]) -> int:
    """The commonest MLP width if every layer gives its own, and otherwise 0."""
    widths: Counter[int] = Counter()
    for block, count in found.items():
        if block.kind == "mlp":
            widths[dict(block.own).get("mlp", 0)] += count
    return 0 if 0 in widths else max(widths, key=widths.__getitem__, default=0)


def _with_usual_mlp(found: Counter[Block], notes: list[str]) -> dict[Block, int]:
    """The known blocks. Those of the commonest width follow the size `mlp`."""
    usual = "mlp", _usual_own_width(found)
    known: Counter[Block] = Counter()
    for block, count in found.items():
        if block.kind in KINDS:
            known[block._replace(own=tuple(each for each in block.own if each != usual))] += count
    if any("mlp" in dict(block.own) for block in known):
        notes.append("The MLPs differ in width. Only the usual width is advised on.")
    return dict(known)
