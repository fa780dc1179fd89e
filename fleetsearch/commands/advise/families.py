"""What a Hugging Face config leaves unsaid, because its `model_type` implies it."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Family:
    """What one `model_type` implies. The defaults are Llama's, and blocks.py names the blocks."""

    gated: bool = True
    fused_qkv: bool = False
    fused_gate: bool = False
    delta_inputs: Literal["two", "four", "six"] = "four"  # matrices, in gated linear attention
    stored_transposed: bool = False  # GPT-2's blocks keep a weight as [inputs, outputs]
    shared_gate: bool = False
    mlp_factor: int = 0  # with no width given, the MLP is this many times the hidden size
    mlp_counts_gate: bool = False  # the config gives twice the width
    has_mlp: bool = True
    mlp_beside_experts: bool = False
    one_block_a_layer: bool = False  # a layer has attention or an MLP, not both
    attention: str = "attention"
    attention_gate: Literal["", "with q", "apart", "per head"] = ""
    sliding_kv_times: int = 1  # its sliding layers have this many times the key-value heads
    linear_attention: str = ""
    layer_types: dict[str, tuple[str, ...]] = field(default_factory=dict)  # its own, as blocks
    all_layers: str = "full_attention"  # their type, if the config tells none
    other_layers: str = "linear_attention"  # their type, if it tells which have full attention
    in_each_layer: tuple[str, ...] = ()  # further blocks, or the words for some that are left out
    once: tuple[str, ...] = ()
    spellings: dict[str, tuple[str, ...]] = field(default_factory=dict)  # in place of the usual
    defaults: dict[str, int] = field(default_factory=dict)  # of fields that may be left out

    def given(self, **defaults: int) -> "Family":
        return replace(self, defaults=self.defaults | defaults)

    def but(self, **traits: Any) -> "Family":
        return replace(self, **traits)


def _only(kind: str, **traits: Any) -> Family:
    """A family whose layers are all of one kind, unless the config says which have attention."""
    return Family(
        layer_types={"linear_attention": (kind,)}, all_layers="linear_attention", **traits
    )


LLAMA = Family()
_TIED = LLAMA.given(tie_word_embeddings=True)
_PLAIN = Family(gated=False)
_PLAIN_TIED = _TIED.but(gated=False)
_GPT = _PLAIN_TIED.but(fused_qkv=True, mlp_factor=4)
_GEMMA_2 = _TIED.given(head_dim=256, heads=8, kv_heads=4)
_GEMMA_4 = _GEMMA_2.but(mlp_beside_experts=True, other_layers="sliding_attention").given(
    global_head_dim=512, full_attention_interval=6
)
_QWEN_3_5 = Family(attention_gate="with q", linear_attention="delta_net", shared_gate=True).given(
    head_dim=256, full_attention_interval=4
)
_DEEPSEEK_4 = Family(
    attention="compressed_attention",
    layer_types={
        "heavily_compressed_attention": ("compressed_attention", "compressor"),
        "compressed_sparse_attention": ("compressed_attention", "indexed_compressor"),
    },
    in_each_layer=("hyper_connections",),
    once=("stream_merge",),
)
_MAMBA = _only("mamba", has_mlp=False).given(tie_word_embeddings=True)
_LFM = _TIED.but(layer_types={"conv": ("convolution",)}, other_layers="conv")
_LONGCAT = Family(
    layer_types={"full_attention": ("latent_attention", "latent_attention", "mlp", "mlp")},
    spellings={"layers": ("num_layers",)},
)
_CHATGLM = Family(
    fused_qkv=True,
    fused_gate=True,
    spellings={
        "vocab": ("padded_vocab_size",),
        "kv_heads": ("multi_query_group_num",),
        "head_dim": ("kv_channels",),
    },
)

# By `model_type`, with spaces between those that are alike.
_GROUPS = {
    "llama olmo olmo2 olmo3 olmoe flex_olmo granite granitemoe stablelm bitnet": LLAMA,
    "qwen2 qwen2_vl_text qwen2_5_vl_text qwen3_moe qwen3_vl_moe_text phimoe exaone exaone4": LLAMA,
    "deepseek_v2 deepseek_v3 deepseek_v32 kimi_k2 glm4_moe glm4_moe_lite glm_moe_dsa": LLAMA,
    "minimax_m2 mimo hunyuan_v1_dense dots1 exaone_moe nemotron-nas": LLAMA,
    "cohere cohere2 smollm3 ernie4_5_moe minicpm3": _TIED,
    "ernie4_5": _TIED.given(head_dim=128),
    "mistral ministral ministral3 mixtral": LLAMA.given(kv_heads=8),
    "hunyuan_v1_moe": LLAMA.given(shared_experts=1),
    "qwen": Family(mlp_counts_gate=True),
    "qwen3 qwen3_vl_text seed_oss internlm3": LLAMA.given(head_dim=128),
    "qwen2_moe": Family(shared_gate=True),
    "qwen3_next": _QWEN_3_5.but(delta_inputs="two"),
    "qwen3_5_text qwen3_5_moe_text": _QWEN_3_5,
    "qwen4_text qwen4_moe_text": _QWEN_3_5.but(once=("the hyper-connections and indexers",)),
    "olmo_hybrid": Family(linear_attention="delta_net", delta_inputs="six"),
    "gemma": _TIED.given(head_dim=256),
    "gemma2 vaultgemma": _GEMMA_2,
    "gemma3_text": _GEMMA_2.given(vocab=262208),
    "gemma3n_text": _GEMMA_2.but(once=("AltUp and LAuReL",)),
    "gemma4_text gemma4_unified_text": _GEMMA_4,
    "recurrent_gemma": _TIED.but(mlp_counts_gate=True),
    "glm glm4": Family(fused_gate=True).given(head_dim=128),
    "chatglm": _CHATGLM,
    "gpt_oss": LLAMA.given(head_dim=64),
    "llama4_text": LLAMA.given(head_dim=128, shared_experts=1),
    "deepseek_v4 deepseek_ref": _DEEPSEEK_4,
    "kimi_linear": Family(linear_attention="kimi_delta"),
    "longcat_flash": _LONGCAT,
    "mimo_v2_flash": Family(sliding_kv_times=2),
    "minimax minimax_m1 minimax_text_01": Family(linear_attention="lightning"),
    "minimax_m3 minimax_m3_vl minimax_m3_vl_text granitemoeshared": Family(fused_gate=True),
    "step3p5 step3p7 laguna": Family(attention_gate="per head"),
    "afmoe": Family(attention_gate="apart"),
    "minicpm5_moe": Family(attention_gate="with q"),
    "nemotron_h": _PLAIN.but(
        linear_attention="mamba_2",
        one_block_a_layer=True,
        spellings={"head_dim": ("head_dim", "attention_head_dim")},
    ),
    "bamba": _only("mamba_2"),
    "granitemoehybrid": _only("mamba_2", fused_gate=True),
    "falcon_h1": Family(layer_types={"full_attention": ("attention", "mamba_2")}),
    "jamba": _only("mamba"),
    "mamba falcon_mamba": _MAMBA,
    "mamba2": _only("mamba_2", has_mlp=False, spellings={"ssm_heads": ("num_heads",)}),
    "lfm2 lfm2_moe lfm3": _LFM,
    "internlm2 baichuan bailing_moe dbrx": Family(fused_qkv=True),
    "phi3 phi4_multimodal": Family(fused_qkv=True, fused_gate=True),
    "phi nemotron apertus arcee": _PLAIN,
    "starcoder2 opt biogpt": _PLAIN_TIED,
    "xglm": _PLAIN_TIED.but(spellings={"heads": ("attention_heads",)}),
    "bert roberta xlm-roberta camembert": _PLAIN_TIED.but(once=("head_transform",)),
    "gptj": _PLAIN.but(mlp_factor=4),
    "gpt_neo": _PLAIN_TIED.but(mlp_factor=4, spellings={"heads": ("num_heads",)}),
    "gpt_neox persimmon codegen": _PLAIN.but(fused_qkv=True, mlp_factor=4),
    "gpt_bigcode falcon": _GPT.given(multi_query=True),
    "bloom mpt": _GPT,
    "gpt2 openai-gpt": _GPT.but(stored_transposed=True),
}
FAMILIES = {name: family for names, family in _GROUPS.items() for name in names.split()}

# Their fields read like Llama's, but even their MLPs would be miscounted.
LOOKALIKES = (
    *("doge", "hrm_text", "jetmoe", "modernbert", "modernbert-decoder", "moshi"),
    *("zamba", "zamba2"),
)
