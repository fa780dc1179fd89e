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
    kind: str  # one of blocks.KINDS, or else the words for what is left out
    own: tuple[tuple[str, int], ...] = ()  # the sizes in which it differs from the config's
    label: str = ""  # what its layers are called, if it does differ


def blocks(f: Fields) -> Counter[Block]:
    """How many of each the layers have in all."""
    count = f.required("layers")
    types = _layer_types(f, count)
    for number in f.numbers("cross_attention_layers"):
        if number < count:
            types[number] = "cross-attention"
    if f.family.one_block_a_layer or {"mlp", "moe"} & {*types}:
        feeds = [each if each in ("mlp", "moe") else NOTHING for each in types]
        types = [NOTHING if each in ("mlp", "moe") else each for each in types]
    else:
        feeds = _feed_forward_types(f, count)
    layers = zip(types, feeds, _own_sizes(f, types), _indexed(f, types), strict=True)
    found: Counter[Block] = Counter()
    for layer_type, feed, own, indexed in layers:
        own_attention = tuple((k, v) for k, v in own.items() if not k.startswith("mlp"))
        own_mlp = tuple((k, v) for k, v in own.items() if k.startswith("mlp"))
        for kind in _mixers(f, layer_type):
            if kind in ("attention", "latent_attention") and own_attention:
                found[Block(kind, own_attention, layer_type.removesuffix("_attention"))] += 1
            else:
                found[Block(kind)] += 1
        if indexed:
            found[Block("indexer")] += 1
        if feed == "mlp" or (feed == "moe" and f.family.mlp_beside_experts):
            found[Block("mlp", own_mlp)] += 1
        if feed not in ("mlp", NOTHING):
            found[Block("experts" if feed == "moe" else _unknown(feed))] += 1
    return found


def listed_layers(f: Fields) -> int:
    """How many layers the config lists, for one that gives no count."""
    return len(_named_types(f))


def _unknown(layer_type: str) -> str:
    return f"the {layer_type[:40]} layers"


def _mixers(f: Fields, layer_type: str) -> Sequence[str]:
    """The blocks in which a layer's tokens meet."""
    family = f.family
    attention = "latent_attention" if f.has("kv_lora_rank") else family.attention
    known = {
        **dict.fromkeys((FULL, SLIDING, INDEXED), (attention,)),
        LINEAR: (family.linear_attention or _unknown(LINEAR),),
        NOTHING: (),
    }
    return {**known, **family.layer_types}.get(layer_type, (_unknown(layer_type),))


def _named_types(f: Fields) -> list[str]:
    for name in "layer_types", "layers_block_type", "hybrid_override_pattern":
        pattern = f.values.get(name) if name == "hybrid_override_pattern" else None
        if names := pattern if isinstance(pattern, str) else f.listed(name):
            return [_SYNONYMS.get(str(each), str(each)) for each in names]
    return []


def _layer_types(f: Fields, count: int) -> list[str]:
    if types := _named_types(f):
        return _repeated(f, types, count)
    for name, meanings in _CODES.items():
        if codes := f.numbers(name):
            return _repeated(f, [meanings.get(each, f"{name}={each}") for each in codes], count)
    if pattern := f.listed("block_types"):
        return [_SYNONYMS.get(t := str(pattern[i % len(pattern)]), t) for i in range(count)]
    if f.listed("block_configs"):
        return [_searched_type(each) for each in _searched_blocks(f, count)]
    if (full := _full_attention_layers(f, count)) is not None:
        return [FULL if i in full else f.family.other_layers for i in range(count)]
    signs = [name for name, value in f.values.items() if value and _HYBRID.fullmatch(str(name))]
    if f.optional("layer_group_size") > 1:
        signs.append("layer_group_size")
    if signs and not f.family.layer_types:
        return [f"attention and {signs[0]}"] * count
    return [f.family.all_layers] * count


def _full_attention_layers(f: Fields, count: int) -> set[int] | None:
    if f.has("linear_attn_config.full_attn_layers"):
        return {number - 1 for number in f.numbers("linear_attn_config.full_attn_layers")}
    for name in "attn_layer_indices", "full_attn_idxs":
        if f.has(name):
            return set(f.numbers(name))
    if period := f.optional("attn_layer_period"):
        return set(range(f.optional("attn_layer_offset"), count, period))
    if period := f.optional("full_attention_interval"):
        return set(range(period - 1, count, period))
    return None


def _repeated(f: Fields, pattern: Sequence[Any], count: int) -> list[Any]:
    """A longer list goes on to the layers that predict further tokens."""
    if len(pattern) < count and len(pattern) < Fields(f.values, f.family).optional("layers"):
        raise InputError(f"the config has more layers than the {len(pattern)} that it lists")
    return [pattern[i % len(pattern)] for i in range(count)]


def _indexed(f: Fields, types: list[str]) -> list[bool]:
    """Which layers have an indexer of their own."""
    if not f.has("index_heads") or f.family.attention != "attention":
        return [False] * len(types)
    if not f.has("kv_lora_rank"):
        return [each == INDEXED for each in types]
    pattern = f.values.get("index_topk_pattern")
    if kinds := f.listed("indexer_types") or (isinstance(pattern, str | list) and pattern):
        return [each in ("full", "F") for each in _repeated(f, kinds, len(types))]
    every = f.optional("index_topk_freq") or 1
    first = f.optional("index_skip_topk_offset") if f.has("index_skip_topk_offset") else 2
    return [t != LINEAR and max(i - first + 1, 0) % every == 0 for i, t in enumerate(types)]


def _feed_forward_types(f: Fields, count: int) -> list[str]:
    if not f.family.has_mlp:
        return [NOTHING] * count
    if f.listed("block_configs"):
        return [NOTHING if b.flag("ffn.no_op") else "mlp" for b in _searched_blocks(f, count)]
    switched_off = f.family.mlp_beside_experts and not f.flag("enable_moe_block")
    if switched_off or f.optional("experts") <= 1:
        signs = [str(n) for n, v in f.values.items() if v and re.search("moe|expert", str(n))]
        signs = [name for name in signs if "." not in name]
        if signs and not switched_off and not f.has("experts"):
            raise InputError(f"the config has {signs[0][:60]}, but no num_experts")
        return ["mlp"] * count
    listed = [_SYNONYMS.get(str(each), str(each)) for each in f.listed("mlp_layer_types")]
    if not listed and f.is_list("moe_layer_freq"):
        listed = ["moe" if each else "mlp" for each in f.numbers("moe_layer_freq")]
    if listed:  # layers that --layers adds are like the last
        return [listed[min(i, len(listed) - 1)] for i in range(count)]
    sparse = _expert_layers(f, count)
    return ["moe" if i in sparse else "mlp" for i in range(count)]


def _expert_layers(f: Fields, count: int) -> set[int]:
    if f.has("moe_layers"):
        return set(f.numbers("moe_layers"))
    if f.has("moe_layers_enum"):
        return set(map(int, re.findall("[0-9]{1,9}", str(f.values["moe_layers_enum"]))))
    if period := f.optional("expert_layer_period"):
        return set(range(f.optional("expert_layer_offset"), count, period))
    # Qwen, Llama 4 and ERNIE count their step from one, and DeepSeek its frequency from zero.
    steps = "decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval"
    step, every = max(1, *map(f.optional, steps)), f.optional("moe_layer_freq", 1) or 1
    to_the_end = f.values.get("moe_layer_end_index") in (None, -1)
    last = count if to_the_end else f.optional("moe_layer_end_index")
    layers = range(f.optional("dense_layers"), min(count, last + 1))
    chosen = {i for i in layers if (i + 1) % step == 0 and i % every == 0}
    return chosen - set(f.numbers("mlp_only_layers"))


def _own_sizes(f: Fields, types: list[str]) -> Iterator[dict[str, int]]:
    """For each layer, the sizes that are not the config's own."""
    count = len(types)
    by_type = {SLIDING: _renamed(f, "swa_") | _renamed(f, "attention_other_setting.")}
    if heads := f.optional("num_sliding_attention_heads"):
        by_type[SLIDING]["heads"] = heads
    if f.family.sliding_kv_times > 1 and "kv_heads" not in by_type[SLIDING]:
        by_type[SLIDING]["kv_heads"] = f.family.sliding_kv_times * f.required("kv_heads")
    by_type[FULL] = _global_attention(f)
    by_layer = [_searched_sizes(each) for each in _searched_blocks(f, count)] or [{}] * count
    if heads_by_layer := f.numbers("num_attention_heads_per_layer"):
        usual = Fields(f.values, f.family).optional("heads")
        by_layer = [{} if n == usual else {"heads": n} for n in _repeated(f, heads_by_layer, count)]
    first_reusing = count - f.optional("num_kv_shared_layers")
    for number, layer_type in enumerate(types):
        own = by_type.get(layer_type, {}) | by_layer[number]
        if f.has("per_layer_config"):
            own |= _per_layer(f, number, count)
        if number >= first_reusing:
            own["reuses_kv"] = 1
            if f.flag("use_double_wide_mlp"):
                own["mlp_times"] = 2
        yield own


def _renamed(f: Fields, prefix: str) -> dict[str, int]:
    spelt = {name: prefix + SPELLINGS.get(name, (name,))[0] for name in _PER_LAYER}
    return {name: f.required(each) for name, each in spelt.items() if f.has(each)}


def _per_layer(f: Fields, number: int, count: int) -> dict[str, int]:
    """transformers keys them by a number that it pads with zeros."""
    keys = dict.fromkeys(f"per_layer_config.{number:0{n}}" for n in range(1, len(str(count)) + 1))
    found = (f.values.get(key) for key in keys)
    values = next((each for each in found if isinstance(each, Mapping)), {})
    return _renamed(Fields(values, f.family), "")


def _global_attention(f: Fields) -> dict[str, int]:
    """Gemma 4's layers of full attention have larger heads, and may have no values of their own."""
    own = {}
    if not f.has("per_layer_config") and (size := f.optional("global_head_dim")):
        own["head_dim"] = size
    if f.flag("attention_k_eq_v"):
        own["keys_are_values"] = 1
        if kv_heads := f.optional("num_global_key_value_heads"):
            own["kv_heads"] = kv_heads
    return own


def _searched_blocks(f: Fields, count: int) -> list[Fields]:
    """In NVIDIA's searched Llamas, each layer has a config of its own."""
    listed = f.listed("block_configs")
    if not all(isinstance(each, Mapping) and "ffn" in each for each in listed):
        raise InputError("the config's block_configs are not pairs of attention and ffn")
    sizes = {"hidden": f.required("hidden"), "heads": f.optional("heads")}
    listed = _repeated(f, listed, count) if listed else []
    return [Fields(flattened(each), f.family, sizes) for each in listed]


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
        own["mlp"] = width + -width % 256
    return own
