"""Which blocks each layer has. Every family has its own way to list them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from fleetsearch.commands.advise.fields import SPELLINGS, Fields, flattened
from fleetsearch.records.errors import InputError

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
INDEXED, NOTHING = "indexed_attention", "nothing"
SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"
LLAMA_MLP_STEP = 256  # Llama rounds the width of an MLP up to a multiple of this
_SYNONYMS = {
    **dict.fromkeys(("attention", "chunked_attention", "global", "*"), FULL),
    **dict.fromkeys(("mamba", "M"), LINEAR),
    **dict.fromkeys(("sparse", "hash_moe", "E"), "moe"),
    **dict.fromkeys(("dense", "-"), "mlp"),
    "local": SLIDING,
    "deepseek_sparse_attention": INDEXED,
}
# Lists with a number for each layer, and what the numbers mean.
_CODES = {
    "compress_ratios": {0: SLIDING, 4: SPARSE, 128: HEAVY},
    "hybrid_layer_pattern": {0: FULL, 1: SLIDING},
    "attn_type_list": {0: LINEAR, 1: FULL},
    "sparse_attention_config.sparse_attention_freq": {0: FULL, 1: INDEXED},
}
# Signs that some layers have something other than attention, in a family that is not known to.
_HYBRID = re.compile(r"hybrid_.*|mamba_.*|ssm_.*|state_size|linear_(key|value|conv|attn)_.*")
_PER_LAYER = (
    *("heads", "kv_heads", "head_dim", "v_head_dim", "mlp"),
    *("q_lora_rank", "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim"),
)


class Block(NamedTuple):
    """One part of a layer, such as its attention or its MLP."""

    kind: str  # one of blocks.KINDS, or else the words for what is left out
    own: tuple[tuple[str, int], ...] = ()  # the sizes in which it differs from the config's
    label: str = ""  # what its layers are called, if it does differ


def blocks(fields: Fields) -> Counter[Block]:
    """The blocks of all the layers, with the number of each."""
    count = fields.required("layers")
    types = _layer_types(fields, count)
    for number in fields.numbers("cross_attention_layers"):
        if number < count:
            types[number] = "cross-attention"
    if fields.family.one_block_a_layer or {"mlp", "moe"} & {*types}:
        feeds = [each if each in ("mlp", "moe") else NOTHING for each in types]
        types = [NOTHING if each in ("mlp", "moe") else each for each in types]
    else:
        feeds = _feed_forward_types(fields, count)
    layers = zip(types, feeds, _own_sizes(fields, types), _indexed(fields, types), strict=True)
    found: Counter[Block] = Counter()
    for layer_type, feed, own, indexed in layers:
        own_attention = tuple((k, v) for k, v in own.items() if not k.startswith("mlp"))
        own_mlp = tuple((k, v) for k, v in own.items() if k.startswith("mlp"))
        for kind in _mixers(fields, layer_type):
            if kind in ("attention", "latent_attention") and own_attention:
                found[Block(kind, own_attention, layer_type.removesuffix("_attention"))] += 1
            else:
                found[Block(kind)] += 1
        if indexed:
            found[Block("indexer")] += 1
        if feed == "mlp" or (feed == "moe" and fields.family.mlp_beside_experts):
            found[Block("mlp", own_mlp)] += 1
        if feed not in ("mlp", NOTHING):
            found[Block("experts" if feed == "moe" else _unknown(feed))] += 1
    return found


def listed_layers(fields: Fields) -> int:
    """How many layers the config lists, for one that gives no count."""
    return len(_named_types(fields))


def _unknown(layer_type: str) -> str:
    return f"the {layer_type[:40]} layers"


def _mixers(fields: Fields, layer_type: str) -> Sequence[str]:
    """The blocks of a layer that mix its tokens, such as attention."""
    family = fields.family
    attention = "latent_attention" if fields.has("kv_lora_rank") else family.attention
    known = {
        **dict.fromkeys((FULL, SLIDING, INDEXED), (attention,)),
        LINEAR: (family.linear_attention or _unknown(LINEAR),),
        NOTHING: (),
    }
    return {**known, **family.layer_types}.get(layer_type, (_unknown(layer_type),))


def _named_types(fields: Fields) -> list[str]:
    for name in "layer_types", "layers_block_type", "hybrid_override_pattern":
        pattern = fields.values.get(name) if name == "hybrid_override_pattern" else None
        if names := pattern if isinstance(pattern, str) else fields.listed(name):
            return [_SYNONYMS.get(str(each), str(each)) for each in names]
    return []


def _layer_types(fields: Fields, count: int) -> list[str]:
    if types := _named_types(fields):
        return _repeated(fields, types, count)
    for name, meanings in _CODES.items():
        if codes := fields.numbers(name):
            return _repeated(
                fields, [meanings.get(each, f"{name}={each}") for each in codes], count
            )
    if pattern := fields.listed("block_types"):
        return [_SYNONYMS.get(t := str(pattern[i % len(pattern)]), t) for i in range(count)]
    if fields.listed("block_configs"):
        return [_searched_type(each) for each in _searched_blocks(fields, count)]
    if (full := _full_attention_layers(fields, count)) is not None:
        return [FULL if i in full else fields.family.other_layers for i in range(count)]
    signs = [
        name for name, value in fields.values.items() if value and _HYBRID.fullmatch(str(name))
    ]
    if fields.optional("layer_group_size") > 1:
        signs.append("layer_group_size")
    if signs and not fields.family.layer_types:
        return [f"attention and {signs[0]}"] * count
    return [fields.family.all_layers] * count


def _full_attention_layers(fields: Fields, count: int) -> set[int] | None:
    if fields.has("linear_attn_config.full_attn_layers"):
        return {number - 1 for number in fields.numbers("linear_attn_config.full_attn_layers")}
    for name in "attn_layer_indices", "full_attn_idxs":
        if fields.has(name):
            return set(fields.numbers(name))
    if period := fields.optional("attn_layer_period"):
        return set(range(fields.optional("attn_layer_offset"), count, period))
    if period := fields.optional("full_attention_interval"):
        return set(range(period - 1, count, period))
    return None


def _repeated(fields: Fields, pattern: Sequence[Any], count: int) -> list[Any]:
    """A per-layer list, repeated or cut to `count` entries.

    A list may be longer than the model, since it goes on to the layers that predict further tokens.
    """
    if len(pattern) < count and len(pattern) < Fields(fields.values, fields.family).optional(
        "layers"
    ):
        raise InputError(f"the config has more layers than the {len(pattern)} that it lists")
    return [pattern[i % len(pattern)] for i in range(count)]


def _indexed(fields: Fields, types: list[str]) -> list[bool]:
    """Which layers have an indexer of their own."""
    if not fields.has("index_heads") or fields.family.attention != "attention":
        return [False] * len(types)
    if not fields.has("kv_lora_rank"):
        return [each == INDEXED for each in types]
    pattern = fields.values.get("index_topk_pattern")
    if kinds := fields.listed("indexer_types") or (isinstance(pattern, str | list) and pattern):
        return [each in ("full", "F") for each in _repeated(fields, kinds, len(types))]
    every = fields.optional("index_topk_freq") or 1
    first = fields.optional("index_skip_topk_offset") if fields.has("index_skip_topk_offset") else 2
    return [t != LINEAR and max(i - first + 1, 0) % every == 0 for i, t in enumerate(types)]


def _feed_forward_types(fields: Fields, count: int) -> list[str]:
    if not fields.family.has_mlp:
        return [NOTHING] * count
    if fields.listed("block_configs"):
        return [NOTHING if b.flag("ffn.no_op") else "mlp" for b in _searched_blocks(fields, count)]
    switched_off = fields.family.mlp_beside_experts and not fields.flag("enable_moe_block")
    if switched_off or fields.optional("experts") <= 1:
        signs = [str(n) for n, v in fields.values.items() if v and re.search("moe|expert", str(n))]
        signs = [name for name in signs if "." not in name]
        if signs and not switched_off and not fields.has("experts"):
            raise InputError(f"the config has {signs[0][:60]}, but no num_experts")
        return ["mlp"] * count
    listed = [_SYNONYMS.get(str(each), str(each)) for each in fields.listed("mlp_layer_types")]
    if not listed and fields.is_list("moe_layer_freq"):
        listed = ["moe" if each else "mlp" for each in fields.numbers("moe_layer_freq")]
    if listed:  # layers that --layers adds are like the last
        return [listed[min(i, len(listed) - 1)] for i in range(count)]
    sparse = _expert_layers(fields, count)
    return ["moe" if i in sparse else "mlp" for i in range(count)]


def _expert_layers(fields: Fields, count: int) -> set[int]:
    if fields.has("moe_layers"):
        return set(fields.numbers("moe_layers"))
    if fields.has("moe_layers_enum"):
        return set(map(int, re.findall("[0-9]{1,9}", str(fields.values["moe_layers_enum"]))))
    if period := fields.optional("expert_layer_period"):
        return set(range(fields.optional("expert_layer_offset"), count, period))
    # Qwen, Llama 4 and ERNIE count their step from one, and DeepSeek its frequency from zero.
    steps = "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"
    step, every = max(1, *map(fields.optional, steps)), fields.optional("moe_layer_freq", 1) or 1
    to_the_end = fields.values.get("moe_layer_end_index") in (None, -1)
    last = count if to_the_end else fields.optional("moe_layer_end_index")
    layers = range(fields.optional("dense_layers"), min(count, last + 1))
    chosen = {i for i in layers if (i + 1) % step == 0 and i % every == 0}
    return chosen - set(fields.numbers("mlp_only_layers"))


def _own_sizes(fields: Fields, types: list[str]) -> Iterator[dict[str, int]]:
    """For each layer, the sizes that are not the config's own."""
    count = len(types)
    by_type = {SLIDING: _renamed(fields, "swa_") | _renamed(fields, "attention_other_setting.")}
    if heads := fields.optional("num_sliding_attention_heads"):
        by_type[SLIDING]["heads"] = heads
    if fields.family.sliding_kv_times > 1 and "kv_heads" not in by_type[SLIDING]:
        by_type[SLIDING]["kv_heads"] = fields.family.sliding_kv_times * fields.required("kv_heads")
    by_type[FULL] = _global_attention(fields)
    by_layer = [_searched_sizes(each) for each in _searched_blocks(fields, count)] or [{}] * count
    if heads_by_layer := fields.numbers("num_attention_heads_per_layer"):
        usual = Fields(fields.values, fields.family).optional("heads")
        by_layer = [
            {} if n == usual else {"heads": n} for n in _repeated(fields, heads_by_layer, count)
        ]
    first_reusing = count - fields.optional("num_kv_shared_layers")
    for number, layer_type in enumerate(types):
        own = by_type.get(layer_type, {}) | by_layer[number]
        if fields.has("per_layer_config"):
            own |= _per_layer(fields, number, count)
        if number >= first_reusing:
            own["reuses_kv"] = 1
            if fields.flag("use_double_wide_mlp"):
                own["mlp_times"] = 2
        yield own


def _renamed(fields: Fields, prefix: str) -> dict[str, int]:
    spelt = {name: prefix + SPELLINGS.get(name, (name,))[0] for name in _PER_LAYER}
    return {name: fields.required(each) for name, each in spelt.items() if fields.has(each)}


def _per_layer(fields: Fields, number: int, count: int) -> dict[str, int]:
    """One layer's sizes from `per_layer_config`, whose keys are numbers padded with zeros."""
    keys = dict.fromkeys(f"per_layer_config.{number:0{n}}" for n in range(1, len(str(count)) + 1))
    found = (fields.values.get(key) for key in keys)
    values = next((each for each in found if isinstance(each, Mapping)), {})
    return _renamed(Fields(values, fields.family), "")


def _global_attention(fields: Fields) -> dict[str, int]:
    """The sizes of Gemma 4's full-attention layers: larger heads, and perhaps no values."""
    own = {}
    if not fields.has("per_layer_config") and (size := fields.optional("global_head_dim")):
        own["head_dim"] = size
    if fields.flag("attention_k_eq_v"):
        own["keys_are_values"] = 1
        if kv_heads := fields.optional("num_global_key_value_heads"):
            own["kv_heads"] = kv_heads
    return own


def _searched_blocks(fields: Fields, count: int) -> list[Fields]:
    """The config of each layer, which NVIDIA's architecture-searched Llamas have."""
    listed = fields.listed("block_configs")
    if not all(isinstance(each, Mapping) and "ffn" in each for each in listed):
        raise InputError("the config's block_configs are not pairs of attention and ffn")
    sizes = {"hidden": fields.required("hidden"), "heads": fields.optional("heads")}
    listed = _repeated(fields, listed, count) if listed else []
    return [Fields(flattened(each), fields.family, sizes) for each in listed]


def _searched_type(block: Fields) -> str:
    if block.flag("attention.replace_with_linear") or block.flag("ffn.replace_with_linear"):
        raise InputError("the config's block_configs have replace_with_linear, which is not read")
    return NOTHING if block.flag("attention.no_op") else FULL


def _searched_sizes(block: Fields) -> dict[str, int]:
    own = {}
    if group := block.optional("attention.n_heads_in_group"):
        own["kv_heads"] = max(1, block.required("heads") // group)
    if not block.flag("ffn.no_op"):
        factor = block.values.get("ffn.ffn_mult")
        if not isinstance(factor, int | float) or not 0.01 <= factor < 1000:
            raise InputError(f"the config's ffn_mult is {factor!r:.40}, not a factor")
        width = max(1, int(2 * factor * block.required("hidden") / 3))
        own["mlp"] = width + -width % LLAMA_MLP_STEP
    return own
