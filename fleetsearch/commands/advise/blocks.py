"""The weight matrices of each kind of block, as one device holds them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fleetsearch.commands.advise.fields import Fields
from fleetsearch.records.errors import InputError

MAMBA_RANK_DIVISOR = 16  # its default time-step rank is the hidden size over this


class Split(NamedTuple):
    """How a model is shared among devices: its tensor-parallel and expert-parallel degrees."""

    tp: int = 1
    ep: int = 1

    def shard(self, size: int) -> int:
        """The size of one device's shard. Where the size does not divide, it is the largest."""
        return -(-size // self.tp)

    def heads(self, count: int, what: str = "attention heads", replicated: bool = False) -> int:
        """The heads on one device. With `replicated`, several devices may hold the same head."""
        if count % self.tp and not replicated:
            raise InputError(f"--tp {self.tp} does not divide the {count} {what}")
        if count % self.tp and self.tp % count:
            raise InputError(f"--tp {self.tp} cannot share out the {count} {what}")
        return self.shard(count)

    @property
    def expert_tp(self) -> int:
        """How many devices share one expert."""
        return max(1, self.tp // self.ep)

    @property
    def sources(self) -> int:
        """How many tensor-parallel groups send their tokens to the same experts."""
        return max(1, self.ep // self.tp)


class Linear(NamedTuple):
    """One weight matrix of a block, or a stack of equal ones."""

    name: str
    inputs: int
    outputs: int
    copies: int = 1  # that are launched one by one
    stack: int = 1  # matrices that one launch multiplies, each by rows of its own
    routed: bool = False  # the stack is of experts, which each see only some of the tokens


Linears = Iterator[Linear]
UNSPLIT = Split()


def attention(fields: Fields, split: Split) -> Linears:
    hidden, all_heads = fields.required("hidden"), fields.required("heads")
    one_kv = fields.flag("multi_query") and not fields.flag("new_decoder_architecture")
    all_kv = (
        1
        if one_kv and "kv_heads" not in fields.given
        else fields.optional("kv_heads", 1) or all_heads
    )
    if all_heads % all_kv:
        raise InputError(
            f"num_attention_heads {all_heads} does not divide by num_key_value_heads {all_kv}"
        )
    heads, kv_heads = split.heads(all_heads), split.heads(all_kv, "key-value heads", True)
    key_dim = _head_dim(fields)
    value_dim = fields.optional("v_head_dim") or key_dim
    queries, keys, values = heads * key_dim, kv_heads * key_dim, kv_heads * value_dim
    gate = fields.family.attention_gate
    if fields.values.get("gating") == "per-element":
        gate = "apart"
    gated_q = (
        gate == "with q" or fields.flag("attn_output_gate") or fields.flag("attention_output_gate")
    )
    q = Linear("q+gate", hidden, 2 * queries) if gated_q else Linear("q", hidden, queries)
    others = {"k": keys, "v": values}
    if fields.optional("reuses_kv"):
        others = {}
    elif fields.optional("keys_are_values"):
        others = {"k": keys}
    if fields.family.fused_qkv:
        yield Linear("+".join([q.name, *others]), hidden, q.outputs + sum(others.values()))
    elif len(others) == 2 and keys == values:
        yield from (q, Linear("k, v", hidden, keys, copies=2))
    else:
        yield from (q, *(Linear(name, hidden, size) for name, size in others.items()))
    if gate in ("apart", "per head"):
        yield Linear("attention gate", hidden, heads if gate == "per head" else heads * value_dim)
    yield Linear("attention out", heads * value_dim, hidden)


def _head_dim(fields: Fields) -> int:
    hidden, heads = fields.required("hidden"), fields.required("heads")
    if not (size := fields.optional("head_dim", 1)) and hidden % heads:
        raise InputError(f"hidden_size {hidden} does not divide by num_attention_heads {heads}")
    return size or hidden // heads


def latent_attention(fields: Fields, split: Split) -> Linears:
    """DeepSeek V2's attention, whose keys and values have low rank."""
    hidden, heads = fields.required("hidden"), split.heads(fields.required("heads"))
    names = "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
    kv_rank, plain_dim, rotary_dim, value_dim = map(fields.required, names)
    if query_rank := fields.optional("q_lora_rank"):
        yield Linear("q down", hidden, query_rank)
    yield Linear("q", query_rank or hidden, heads * (plain_dim + rotary_dim))
    yield Linear("kv down", hidden, kv_rank + rotary_dim)
    yield Linear("kv", kv_rank, heads * (plain_dim + value_dim))
    if fields.flag("mla_use_output_gate"):
        yield Linear("attention gate", hidden, heads * value_dim)
    yield Linear("attention out", heads * value_dim, hidden)


def compressed_attention(fields: Fields, split: Split) -> Linears:
    """DeepSeek V4's attention: one head for keys and values, and a grouped low-rank output."""
    hidden, size, query_rank = map(fields.required, ("hidden", "head_dim", "q_lora_rank"))
    queries = split.heads(fields.required("heads")) * size
    groups = split.heads(fields.required("o_groups"), "output groups", replicated=True)
    rank = fields.required("o_lora_rank")
    yield Linear("q down", hidden, query_rank)
    yield Linear("q", query_rank, queries)
    yield Linear("kv", hidden, size)
    yield Linear("attention out down", -(-queries // groups), rank, stack=groups)
    yield Linear("attention out", groups * rank, hidden)


def compressor(fields: Fields, split: Split) -> Linears:
    yield Linear("compressor", fields.required("hidden"), fields.required("head_dim"), copies=2)


def indexed_compressor(fields: Fields, split: Split) -> Linears:
    """DeepSeek V4's compressor with an indexer. Its windows overlap, so it is two heads wide."""
    hidden, heads, size = map(fields.required, ("hidden", "index_heads", "index_dim"))
    yield Linear("overlapping compressor", hidden, 2 * fields.required("head_dim"), copies=2)
    yield Linear("index q", fields.required("q_lora_rank"), heads * size)
    yield Linear("index compressor", hidden, 2 * size, copies=2)
    yield Linear("index weights", hidden, heads)


def indexer(fields: Fields, split: Split) -> Linears:
    """The indexer that picks the keys for sparse attention. Every device holds all of it."""
    hidden, heads, size = map(fields.required, ("hidden", "index_heads", "index_dim"))
    yield Linear("index q", fields.optional("q_lora_rank") or hidden, heads * size)
    yield Linear("index k", hidden, size)
    if fields.has("kv_lora_rank"):  # MiniMax's takes the best head, and has no weights for them
        yield Linear("index weights", hidden, heads)


def delta_net(fields: Fields, split: Split) -> Linears:
    """Qwen's gated linear attention."""
    hidden = fields.required("hidden")
    key_heads = split.heads(fields.required("linear_num_key_heads"), "linear key heads")
    heads = split.heads(fields.required("linear_num_value_heads"), "linear value heads")
    keys = key_heads * fields.required("linear_key_head_dim")
    values = heads * fields.required("linear_value_head_dim")
    if fields.family.fused_qkv or fields.family.delta_inputs == "two":
        yield Linear("delta q+k+v+z", hidden, 2 * keys + 2 * values)
        yield Linear("delta a+b", hidden, 2 * heads)
    elif fields.family.delta_inputs == "six":
        yield Linear("delta q, k", hidden, keys, copies=2)
        yield Linear("delta v, z", hidden, values, copies=2)
        yield Linear("delta a, b", hidden, heads, copies=2)
    else:
        yield Linear("delta q+k+v", hidden, 2 * keys + values)
        yield Linear("delta z", hidden, values)
        yield Linear("delta a, b", hidden, heads, copies=2)
    yield Linear("delta out", values, hidden)


def kimi_delta(fields: Fields, split: Split) -> Linears:
    hidden, size = fields.required("hidden"), fields.required("linear_dim")
    heads = split.heads(fields.required("linear_heads"), "linear heads")
    full_gate = fields.flag("linear_attn_config.use_full_rank_gate")
    if fields.family.fused_qkv:
        yield Linear("delta q+k+v", hidden, 3 * heads * size)
    else:
        yield Linear("delta q, k, v", hidden, heads * size, copies=3)
    if full_gate:
        yield Linear("delta gate", hidden, heads * size)
    yield Linear("delta gates down", hidden, size, copies=1 if full_gate else 2)
    yield Linear("delta gates up", size, heads * size, copies=1 if full_gate else 2)
    yield Linear("delta b", hidden, heads)
    yield Linear("delta out", heads * size, hidden)


def lightning(fields: Fields, split: Split) -> Linears:
    """MiniMax's linear attention."""
    hidden, inner = (
        fields.required("hidden"),
        split.heads(fields.required("heads")) * _head_dim(fields),
    )
    yield Linear("lightning q+k+v", hidden, 3 * inner)
    yield Linear("lightning gate", hidden, inner)
    yield Linear("lightning out", inner, hidden)


def mamba(fields: Fields, split: Split) -> Linears:
    hidden = fields.required("hidden")
    inner, rank = (
        split.shard(_mamba_width(fields)),
        fields.optional("ssm_rank") or -(-hidden // MAMBA_RANK_DIVISOR),
    )
    yield Linear("mamba in", hidden, 2 * inner)
    yield Linear("mamba x", inner, rank + 2 * fields.required("ssm_state"))
    yield Linear("mamba dt", rank, inner)
    yield Linear("mamba out", inner, hidden)


def mamba_2(fields: Fields, split: Split) -> Linears:
    hidden, inner = fields.required("hidden"), split.shard(_mamba_width(fields))
    states = split.shard(fields.required("ssm_groups")) * fields.required("ssm_state")
    heads = split.heads(fields.required("ssm_heads"), "state-space heads")
    yield Linear("mamba in", hidden, 2 * inner + 2 * states + heads)
    yield Linear("mamba out", inner, hidden)


def _mamba_width(fields: Fields) -> int:
    if fields.has("mamba_head_dim"):
        return fields.required("ssm_heads") * fields.required("mamba_head_dim")
    return fields.optional("mamba_d_ssm") or fields.required("ssm_expand") * fields.required(
        "hidden"
    )


def convolution(fields: Fields, split: Split) -> Linears:
    hidden = fields.required("hidden")
    yield Linear("convolution in", hidden, 3 * split.shard(hidden))
    yield Linear("convolution out", split.shard(hidden), hidden)


def hyper_connections(fields: Fields, split: Split) -> Linears:
    streams = fields.required("hc_mult")
    yield Linear(
        "stream mix", streams * fields.required("hidden"), (streams + 2) * streams, copies=2
    )


def stream_merge(fields: Fields, split: Split) -> Linears:
    yield Linear(
        "stream merge",
        fields.required("hc_mult") * fields.required("hidden"),
        fields.required("hc_mult"),
    )


def layer_input(fields: Fields, split: Split) -> Linears:
    """Gemma's embedding for each layer."""
    hidden, size = fields.required("hidden"), fields.required("hidden_size_per_layer_input")
    yield Linear("layer input gate", hidden, size)
    yield Linear("layer input out", size, hidden)


def layer_inputs(fields: Fields, split: Split) -> Linears:
    width = fields.required("layers") * fields.required("hidden_size_per_layer_input")
    yield Linear("layer inputs", fields.required("hidden"), width)


def _feed_forward(fields: Fields, name: str, outer: int, width: int, fused: bool) -> Linears:
    if fields.family.gated and fused:
        yield Linear(f"{name} gate+up", outer, 2 * width)
    elif fields.family.gated:
        yield Linear(f"{name} gate, up", outer, width, copies=2)
    else:
        yield Linear(f"{name} up", outer, width)
    yield Linear(f"{name} down", width, outer)


def mlp(fields: Fields, split: Split) -> Linears:
    width = split.shard(fields.required("mlp") * (fields.optional("mlp_times") or 1))
    yield from _feed_forward(
        fields, "mlp", fields.required("hidden"), width, fields.family.fused_gate
    )


def experts(fields: Fields, split: Split) -> Linears:
    hidden, count, width = map(fields.required, ("hidden", "experts", "expert_mlp"))
    if (per_token := fields.required("experts_per_token")) > count:
        raise InputError(f"num_experts_per_tok is {per_token}, but there are {count} experts")
    if count % split.ep:
        raise InputError(f"--ep {split.ep} does not divide the {count} experts")
    yield Linear("router", hidden, count + fields.optional("zero_expert_num"))
    if latent := fields.optional("expert_hidden"):
        yield from (Linear("latent in", hidden, latent), Linear("latent out", latent, hidden))
    shard = -(-width // split.expert_tp)
    for each in _feed_forward(fields, "expert", latent or hidden, shard, fused=True):
        yield each._replace(stack=count // split.ep, routed=True)
    if shared := fields.optional("shared_mlp") or fields.optional("shared_experts") * width:
        yield from _feed_forward(
            fields, "shared", hidden, split.shard(shared), fields.family.fused_gate
        )
        if fields.family.shared_gate:
            yield Linear("shared weight", hidden, 1)


def experts_met(fields: Fields) -> int:
    """How many experts a token meets on average. LongCat also routes to ones that do nothing."""
    real, chosen = fields.required("experts"), fields.required("experts_per_token")
    return max(1, round(chosen * real / (real + fields.optional("zero_expert_num"))))


def head_transform(fields: Fields, split: Split) -> Linears:
    yield Linear("head transform", fields.required("hidden"), fields.required("hidden"))


def logits(fields: Fields, split: Split) -> Linears:
    yield Linear("logits", fields.required("hidden"), split.shard(fields.required("vocab")))


KINDS: dict[str, Callable[[Fields, Split], Linears]] = {
    kind.__name__: kind
    for kind in (
        *(attention, latent_attention, compressed_attention, compressor, indexed_compressor),
        *(indexer, delta_net, kimi_delta, lightning, mamba, mamba_2, convolution),
        *(hyper_connections, stream_merge, layer_input, layer_inputs),
        *(mlp, experts, head_transform, logits),
    )
}
