"""The weight matrices of each kind of block, as one device holds them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from fleetsearch.commands.advise.fields import Fields
from fleetsearch.records.errors import InputError


class Split(NamedTuple):
    """How a model is shared among devices."""

    tp: int = 1
    ep: int = 1

    def shard(self, size: int) -> int:
        """The largest, where it does not divide. Too few heads are replicated."""
        return -(-size // self.tp)

    def heads(self, count: int, what: str = "attention heads", replicated: bool = False) -> int:
        if count % self.tp and not replicated:
            raise InputError(f"--tp {self.tp} does not divide the {count} {what}")
        if count % self.tp and self.tp % count:
            raise InputError(f"--tp {self.tp} cannot share out the {count} {what}")
        return self.shard(count)

    @property
    def expert_tp(self) -> int:
        """The devices that share one expert."""
        return max(1, self.tp // self.ep)

    @property
    def sources(self) -> int:
        """The tensor-parallel groups whose tokens meet the same experts."""
        return max(1, self.ep // self.tp)


class Linear(NamedTuple):
    name: str
    inputs: int
    outputs: int
    copies: int = 1  # that are launched one by one
    stack: int = 1  # matrices that one launch multiplies, each by rows of its own
    routed: bool = False  # the stack is of experts, which each see only some of the tokens


Linears = Iterator[Linear]
UNSPLIT = Split()


def attention(f: Fields, split: Split) -> Linears:
    hidden, all_heads = f.required("hidden"), f.required("heads")
    one_kv = f.flag("multi_query") and not f.flag("new_decoder_architecture")
    all_kv = 1 if one_kv and "kv_heads" not in f.given else f.optional("kv_heads", 1) or all_heads
    if all_heads % all_kv:
        raise InputError(
            f"num_attention_heads {all_heads} does not divide by num_key_value_heads {all_kv}"
        )
    heads, kv_heads = split.heads(all_heads), split.heads(all_kv, "key-value heads", True)
    key_dim = _head_dim(f)
    value_dim = f.optional("v_head_dim") or key_dim
    queries, keys, values = heads * key_dim, kv_heads * key_dim, kv_heads * value_dim
    gate = f.family.attention_gate
    if f.values.get("gating") == "per-element":
        gate = "apart"
    gated_q = gate == "with q" or f.flag("attn_output_gate") or f.flag("attention_output_gate")
    q = Linear("q+gate", hidden, 2 * queries) if gated_q else Linear("q", hidden, queries)
    others = {"k": keys, "v": values}
    if f.optional("reuses_kv"):
        others = {}
    elif f.optional("keys_are_values"):
        others = {"k": keys}
    if f.family.fused_qkv:
        yield Linear("+".join([q.name, *others]), hidden, q.outputs + sum(others.values()))
    elif len(others) == 2 and keys == values:
        yield from (q, Linear("k, v", hidden, keys, copies=2))
    else:
        yield from (q, *(Linear(name, hidden, size) for name, size in others.items()))
    if gate in ("apart", "per head"):
        yield Linear("attention gate", hidden, heads if gate == "per head" else heads * value_dim)
    yield Linear("attention out", heads * value_dim, hidden)


def _head_dim(f: Fields) -> int:
    hidden, heads = f.required("hidden"), f.required("heads")
    if not (size := f.optional("head_dim", 1)) and hidden % heads:
        raise InputError(f"hidden_size {hidden} does not divide by num_attention_heads {heads}")
    return size or hidden // heads


def latent_attention(f: Fields, split: Split) -> Linears:
    """DeepSeek V2's, with keys and values of low rank."""
    hidden, heads = f.required("hidden"), split.heads(f.required("heads"))
    names = "kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim"
    kv_rank, plain_dim, rotary_dim, value_dim = map(f.required, names)
    if query_rank := f.optional("q_lora_rank"):
        yield Linear("q down", hidden, query_rank)
    yield Linear("q", query_rank or hidden, heads * (plain_dim + rotary_dim))
    yield Linear("kv down", hidden, kv_rank + rotary_dim)
    yield Linear("kv", kv_rank, heads * (plain_dim + value_dim))
    if f.flag("mla_use_output_gate"):
        yield Linear("attention gate", hidden, heads * value_dim)
    yield Linear("attention out", heads * value_dim, hidden)


def compressed_attention(f: Fields, split: Split) -> Linears:
    """DeepSeek V4's: one head for both keys and values, and an output of low rank in groups."""
    hidden, size, query_rank = map(f.required, ("hidden", "head_dim", "q_lora_rank"))
    queries = split.heads(f.required("heads")) * size
    groups = split.heads(f.required("o_groups"), "output groups", replicated=True)
    rank = f.required("o_lora_rank")
    yield Linear("q down", hidden, query_rank)
    yield Linear("q", query_rank, queries)
    yield Linear("kv", hidden, size)
    yield Linear("attention out down", -(-queries // groups), rank, stack=groups)
    yield Linear("attention out", groups * rank, hidden)


def compressor(f: Fields, split: Split) -> Linears:
    yield Linear("compressor", f.required("hidden"), f.required("head_dim"), copies=2)


def indexed_compressor(f: Fields, split: Split) -> Linears:
    """Its windows overlap, so it makes two heads' worth."""
    hidden, heads, size = map(f.required, ("hidden", "index_heads", "index_dim"))
    yield Linear("overlapping compressor", hidden, 2 * f.required("head_dim"), copies=2)
    yield Linear("index q", f.required("q_lora_rank"), heads * size)
    yield Linear("index compressor", hidden, 2 * size, copies=2)
    yield Linear("index weights", hidden, heads)


def indexer(f: Fields, split: Split) -> Linears:
    """Picks the keys for sparse attention. Every device has all of it."""
    hidden, heads, size = map(f.required, ("hidden", "index_heads", "index_dim"))
    yield Linear("index q", f.optional("q_lora_rank") or hidden, heads * size)
    yield Linear("index k", hidden, size)
    if f.has("kv_lora_rank"):  # MiniMax's takes the best head, and has no weights for them
        yield Linear("index weights", hidden, heads)


def delta_net(f: Fields, split: Split) -> Linears:
    """Qwen's gated linear attention."""
    hidden = f.required("hidden")
    key_heads = split.heads(f.required("linear_num_key_heads"), "linear key heads")
    heads = split.heads(f.required("linear_num_value_heads"), "linear value heads")
    keys = key_heads * f.required("linear_key_head_dim")
    values = heads * f.required("linear_value_head_dim")
    if f.family.fused_qkv or f.family.delta_inputs == "two":
        yield Linear("delta q+k+v+z", hidden, 2 * keys + 2 * values)
        yield Linear("delta a+b", hidden, 2 * heads)
    elif f.family.delta_inputs == "six":
        yield Linear("delta q, k", hidden, keys, copies=2)
        yield Linear("delta v, z", hidden, values, copies=2)
        yield Linear("delta a, b", hidden, heads, copies=2)
    else:
        yield Linear("delta q+k+v", hidden, 2 * keys + values)
        yield Linear("delta z", hidden, values)
        yield Linear("delta a, b", hidden, heads, copies=2)
    yield Linear("delta out", values, hidden)


def kimi_delta(f: Fields, split: Split) -> Linears:
    hidden, size = f.required("hidden"), f.required("linear_dim")
    heads = split.heads(f.required("linear_heads"), "linear heads")
    full_gate = f.flag("linear_attn_config.use_full_rank_gate")
    if f.family.fused_qkv:
        yield Linear("delta q+k+v", hidden, 3 * heads * size)
    else:
        yield Linear("delta q, k, v", hidden, heads * size, copies=3)
    if full_gate:
        yield Linear("delta gate", hidden, heads * size)
    yield Linear("delta gates down", hidden, size, copies=1 if full_gate else 2)
    yield Linear("delta gates up", size, heads * size, copies=1 if full_gate else 2)
    yield Linear("delta b", hidden, heads)
    yield Linear("delta out", heads * size, hidden)


def lightning(f: Fields, split: Split) -> Linears:
    """MiniMax's linear attention."""
    hidden, inner = f.required("hidden"), split.heads(f.required("heads")) * _head_dim(f)
    yield Linear("lightning q+k+v", hidden, 3 * inner)
    yield Linear("lightning gate", hidden, inner)
    yield Linear("lightning out", inner, hidden)


def mamba(f: Fields, split: Split) -> Linears:
    hidden = f.required("hidden")
    inner, rank = split.shard(_mamba_width(f)), f.optional("ssm_rank") or -(-hidden // 16)
    yield Linear("mamba in", hidden, 2 * inner)
    yield Linear("mamba x", inner, rank + 2 * f.required("ssm_state"))
    yield Linear("mamba dt", rank, inner)
    yield Linear("mamba out", inner, hidden)


def mamba_2(f: Fields, split: Split) -> Linears:
    hidden, inner = f.required("hidden"), split.shard(_mamba_width(f))
    states = split.shard(f.required("ssm_groups")) * f.required("ssm_state")
    heads = split.heads(f.required("ssm_heads"), "state-space heads")
    yield Linear("mamba in", hidden, 2 * inner + 2 * states + heads)
    yield Linear("mamba out", inner, hidden)


def _mamba_width(f: Fields) -> int:
    if f.has("mamba_head_dim"):
        return f.required("ssm_heads") * f.required("mamba_head_dim")
    return f.optional("mamba_d_ssm") or f.required("ssm_expand") * f.required("hidden")


def convolution(f: Fields, split: Split) -> Linears:
    hidden = f.required("hidden")
    yield Linear("convolution in", hidden, 3 * split.shard(hidden))
    yield Linear("convolution out", split.shard(hidden), hidden)


def hyper_connections(f: Fields, split: Split) -> Linears:
    streams = f.required("hc_mult")
    yield Linear("stream mix", streams * f.required("hidden"), (streams + 2) * streams, copies=2)


def stream_merge(f: Fields, split: Split) -> Linears:
    yield Linear(
        "stream merge", f.required("hc_mult") * f.required("hidden"), f.required("hc_mult")
    )


def layer_input(f: Fields, split: Split) -> Linears:
    """Gemma's embedding for each layer."""
    hidden, size = f.required("hidden"), f.required("hidden_size_per_layer_input")
    yield Linear("layer input gate", hidden, size)
    yield Linear("layer input out", size, hidden)


def layer_inputs(f: Fields, split: Split) -> Linears:
    width = f.required("layers") * f.required("hidden_size_per_layer_input")
    yield Linear("layer inputs", f.required("hidden"), width)


def _feed_forward(f: Fields, name: str, outer: int, width: int, fused: bool) -> Linears:
    if f.family.gated and fused:
        yield Linear(f"{name} gate+up", outer, 2 * width)
    elif f.family.gated:
        yield Linear(f"{name} gate, up", outer, width, copies=2)
    else:
        yield Linear(f"{name} up", outer, width)
    yield Linear(f"{name} down", width, outer)


def mlp(f: Fields, split: Split) -> Linears:
    width = split.shard(f.required("mlp") * (f.optional("mlp_times") or 1))
    yield from _feed_forward(f, "mlp", f.required("hidden"), width, f.family.fused_gate)


def experts(f: Fields, split: Split) -> Linears:
    hidden, count, width = map(f.required, ("hidden", "experts", "expert_mlp"))
    if (per_token := f.required("experts_per_token")) > count:
        raise InputError(f"num_experts_per_tok is {per_token}, but there are {count} experts")
    if count % split.ep:
        raise InputError(f"--ep {split.ep} does not divide the {count} experts")
    yield Linear("router", hidden, count + f.optional("zero_expert_num"))
    if latent := f.optional("expert_hidden"):
        yield from (Linear("latent in", hidden, latent), Linear("latent out", latent, hidden))
    shard = -(-width // split.expert_tp)
    for each in _feed_forward(f, "expert", latent or hidden, shard, fused=True):
        yield each._replace(stack=count // split.ep, routed=True)
    if shared := f.optional("shared_mlp") or f.optional("shared_experts") * width:
        yield from _feed_forward(f, "shared", hidden, split.shard(shared), f.family.fused_gate)
        if f.family.shared_gate:
            yield Linear("shared weight", hidden, 1)


def experts_met(f: Fields) -> int:
    """By one token, on average. LongCat also routes to experts that do nothing."""
    real, chosen = f.required("experts"), f.required("experts_per_token")
    return max(1, round(chosen * real / (real + f.optional("zero_expert_num"))))


def head_transform(f: Fields, split: Split) -> Linears:
    yield Linear("head transform", f.required("hidden"), f.required("hidden"))


def logits(f: Fields, split: Split) -> Linears:
    yield Linear("logits", f.required("hidden"), split.shard(f.required("vocab")))


KINDS: dict[str, Callable[[Fields, Split], Linears]] = {
    kind.__name__: kind
    for kind in (
        *(attention, latent_attention, compressed_attention, compressor, indexed_compressor),
        *(indexer, delta_net, kimi_delta, lightning, mamba, mamba_2, convolution),
        *(hyper_connections, stream_merge, layer_input, layer_inputs),
        *(mlp, experts, head_transform, logits),
    )
}
