"""Configs with the field names and sizes of published models, and their counts of parameters.

A count is that of the model's weight matrices, without position embeddings, as transformers 5.27
builds them from the config.
"""


def llama_like(model_type, hidden, mlp, heads, kv_heads, layers, vocab, **more):
    return {
        "model_type": model_type,
        "hidden_size": hidden,
        "intermediate_size": mlp,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "num_hidden_layers": layers,
        "vocab_size": vocab,
    } | more


LLAMA = llama_like("llama", 4096, 14336, 32, 8, 32, 128256, tie_word_embeddings=False)
GPT2 = {"model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257}
MIXTRAL = llama_like(
    "mixtral", 4096, 14336, 32, 8, 32, 32000, num_local_experts=8, num_experts_per_tok=2
)
QWEN_MOE = llama_like("qwen2_moe", 2048, 5632, 16, 16, 24, 151936) | {
    "num_experts": 60,
    "num_experts_per_tok": 4,
    "moe_intermediate_size": 1408,
    "shared_expert_intermediate_size": 5632,
    "decoder_sparse_step": 1,
}
_LATENT = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
DEEPSEEK = llama_like("deepseek_v3", 7168, 18432, 128, 128, 61, 129280, **_LATENT) | {
    "q_lora_rank": 1536,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "moe_layer_freq": 1,
}
DEEPSEEK_LITE = llama_like("deepseek_v2", 2048, 10944, 16, 16, 27, 102400, **_LATENT) | {
    "q_lora_rank": None,
    "n_routed_experts": 64,
    "n_shared_experts": 2,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1408,
    "first_k_dense_replace": 1,
}
GEMMA_TEXT = {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 34}
NEOX = llama_like("gpt_neox", 2560, 10240, 32, None, 32, 50304, hidden_act="gelu")
FALCON = {"hidden_size": 4544, "num_attention_heads": 71, "num_hidden_layers": 32}

MODELS = {
    "Llama 3 8B": (LLAMA, 8_029_995_008),
    "Qwen3 0.6B": (
        llama_like("qwen3", 1024, 3072, 16, 8, 28, 151936, head_dim=128, tie_word_embeddings=True),
        595_984_384,
    ),
    "Gemma 2 9B": (
        llama_like("gemma2", 3584, 14336, 16, 8, 42, 256000, head_dim=256),
        9_241_100_288,
    ),
    "Gemma 3 4B": (
        {"model_type": "gemma3", "text_config": GEMMA_TEXT | {"model_type": "gemma3_text"}},
        3_879_895_040,
    ),
    "Phi-3 mini": (llama_like("phi3", 3072, 8192, 32, 32, 32, 32064), 3_820_879_872),
    "GPT-2": (GPT2 | {"n_inner": None}, 123_532_032),
    "Pythia 2.8B": (NEOX, 2_774_138_880),
    "Falcon 7B": (FALCON | {"model_type": "falcon", "vocab_size": 65024}, 6_921_420_800),
    "Mixtral 8x7B": (MIXTRAL, 46_702_526_464),
    "Qwen1.5 MoE": (QWEN_MOE, 14_315_536_384),
    "some dense layers": (
        QWEN_MOE | {"decoder_sparse_step": 2, "mlp_only_layers": [0, 1, 5]},
        7_047_155_712,
    ),
    "DeepSeek V3": (DEEPSEEK, 671_025_397_760),
    "DeepSeek V2 Lite": (DEEPSEEK_LITE, 15_706_357_760),
}
MODELS["BERT"] = llama_like("bert", 768, 3072, 12, None, 12, 30522), 108_965_376


def small(model_type, *parts, without=(), **more):
    """A made-up model whose sizes all differ, so that no mistaken field goes unseen."""
    config = llama_like(model_type, 192, 1100, 12, 2, 6, 1009, pad_token_id=0)
    for part in (*parts, more):
        config |= part
    return {name: value for name, value in config.items() if name not in without}


def _moe(count="num_experts", per_token="num_experts_per_tok", **more):
    return {count: 10, per_token: 3, "moe_intermediate_size": 52} | more


_HEAD = {"head_dim": 40}
_MHA = {"num_key_value_heads": 12}
_MLA = _MHA | {"q_lora_rank": 88, "kv_lora_rank": 56, "v_head_dim": 20}
_MLA |= {"qk_nope_head_dim": 28, "qk_rope_head_dim": 8}
_INDEX = {"index_n_heads": 5, "index_head_dim": 26}
_MIXTRAL = {"num_local_experts": 10, "num_experts_per_tok": 3}
_QWEN = _moe(shared_expert_intermediate_size=76)
_DEEPSEEK = _moe("n_routed_experts", n_shared_experts=2, first_k_dense_replace=2, n_group=1)
_DELTA = {"linear_num_key_heads": 2, "linear_num_value_heads": 6}
_DELTA |= {"linear_key_head_dim": 14, "linear_value_head_dim": 22}
_LINEAR = {"layer_types": ["linear_attention", "linear_attention", "full_attention"] * 2}
_SLIDING = {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2}
_SPARSE = {"mlp_layer_types": ["dense"] + ["sparse"] * 5}
_CONV = {"layer_types": ["conv", "conv", "full_attention"] * 2}
_MAMBA_2 = {"mamba_n_heads": 16, "mamba_d_head": 24, "mamba_d_state": 18, "mamba_n_groups": 2}
_MAMBA_2 |= {"mamba_expand": 2}
_NEMOTRON = _HEAD | _moe("n_routed_experts", moe_shared_expert_intermediate_size=76)
_NEMOTRON |= {"mamba_num_heads": 14, "mamba_head_dim": 24, "ssm_state_size": 18, "n_groups": 2}
_GEMMA_4 = _HEAD | _SLIDING | {"global_head_dim": 56}
_PER_LAYER = {"hidden_size_per_layer_input": 30, "vocab_size_per_layer_input": 1001}
_QWEN_4 = _HEAD | _DELTA | {"layer_types": ["linear_attention", "indexed_attention"] * 3}
_NO_MLP, _NO_KV = ["intermediate_size"], ["num_key_value_heads"]
_GPT = {"n_embd": 192, "n_head": 12, "n_layer": 6, "vocab_size": 1009}
_MAMBA = {"hidden_size": 192, "num_hidden_layers": 6, "vocab_size": 1009, "state_size": 18}
_MAMBA |= {"expand": 2}


def _each(names, *parts, **more):
    return [small(name, *parts, **more) for name in names.split()]


_ONE_EACH = [
    *_each("llama olmo olmo2 olmo3 granite stablelm bitnet internlm3 qwen2 exaone4 smollm3"),
    *_each("qwen2_vl_text qwen2_5_vl_text cohere cohere2 mistral phi3 phi4_multimodal phi"),
    *_each("nemotron apertus arcee starcoder2 exaone"),
    *_each("qwen3 qwen3_vl_text seed_oss ernie4_5 glm glm4 gemma gemma2 gemma3_text vaultgemma"),
    *_each("ministral ministral3 hunyuan_v1_dense", _HEAD),
    *_each("bert roberta xlm-roberta camembert biogpt gpt_neox persimmon", without=_NO_KV),
    *_each("mixtral granitemoe phimoe gpt_oss", _MIXTRAL),
    *_each("olmoe flex_olmo", num_experts=10, num_experts_per_tok=3),
    small("qwen3_moe", _moe(mlp_only_layers=[1], decoder_sparse_step=2)),
    small("qwen3_vl_moe_text", _moe(), tie_word_embeddings=False),
    *_each("deepseek_v2 deepseek_v3", _MLA, _DEEPSEEK),
    *_each("deepseek_v32 glm_moe_dsa", _MLA, _DEEPSEEK, _INDEX),
    *_each("glm4_moe dots1", _HEAD, _DEEPSEEK),
    *_each("qwen3_next qwen3_5_moe_text", _DELTA, _QWEN),
    *_each("gemma4_unified_text", _GEMMA_4),
    *(_GPT | {"model_type": name} for name in ("gpt2", "openai-gpt", "gptj", "codegen")),
    _GPT | {"model_type": "gpt_bigcode"},
    *(_MAMBA | {"model_type": name} for name in ("mamba", "falcon_mamba")),
    _MAMBA | {"model_type": "mamba2", "num_heads": 16, "head_dim": 24, "n_groups": 2},
    _GPT | {"model_type": "bloom", "n_embed": 192},
    {"model_type": "mpt", "d_model": 192, "n_heads": 12, "n_layers": 6, "vocab_size": 1009},
    {"model_type": "xglm", "d_model": 192, "attention_heads": 12, "num_layers": 6}
    | {"ffn_dim": 1100, "vocab_size": 1009},
    {"model_type": "gpt_neo", "hidden_size": 192, "num_heads": 12, "num_layers": 24}
    | {"vocab_size": 1009},
    {"model_type": "dbrx", "d_model": 192, "n_heads": 12, "n_layers": 6, "vocab_size": 1009}
    | {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4}}
    | {"ffn_config": {"ffn_hidden_size": 52, "moe_num_experts": 10, "moe_top_k": 3}},
    small("opt", ffn_dim=1100, without=_NO_MLP + _NO_KV),
    small("falcon", without=_NO_MLP + _NO_KV),
    small("qwen2_moe", _QWEN),
    small("qwen3_5_text", _HEAD, _DELTA, _LINEAR),
    small("qwen4_text", _QWEN_4),
    small("qwen4_moe_text", _QWEN_4, _QWEN),
    small("olmo_hybrid", _DELTA, _LINEAR),
    small("minicpm3", _MLA),
    small("minicpm5_moe", _HEAD, _moe("n_routed_experts", n_shared_experts=1), _SPARSE),
    small("glm4_moe_lite", _MLA, _moe("n_routed_experts", n_shared_experts=1), _SPARSE),
    small("exaone_moe", _moe(num_shared_experts=1, first_k_dense_replace=1)),
    small("afmoe", _HEAD, _moe(num_shared_experts=2, num_dense_layers=2)),
    small("hunyuan_v1_moe", _HEAD, num_experts=10, moe_topk=[3] * 6),
    small("granitemoeshared", _MIXTRAL, shared_intermediate_size=76),
    small("llama4_text", _MIXTRAL, intermediate_size_mlp=76, interleave_moe_layer_step=2),
    small("minimax_m2", _HEAD, _MIXTRAL),
    small("minimax", _HEAD, _MIXTRAL, _LINEAR),
    small(
        "minimax_m3_vl_text",
        _HEAD | _MIXTRAL | {"dense_intermediate_size": 900, "shared_intermediate_size": 76},
        moe_layer_freq=[0, 1, 1, 1, 1, 1],
        sparse_attention_config={
            "sparse_attention_freq": [0, 0, 1, 1, 1, 1],
            "sparse_num_index_heads": 2,
            "sparse_index_dim": 26,
        },
    ),
    small("mimo_v2_flash", _HEAD, _moe("n_routed_experts"), _SLIDING, _SPARSE, v_head_dim=20),
    small(
        "step3p5",
        _HEAD | _SLIDING | _moe("moe_num_experts", "moe_top_k", share_expert_dim=76),
        moe_layers_enum="2,3,5",
        attention_other_setting={"num_attention_heads": 18},
    ),
    small(
        "laguna", _HEAD, _QWEN, _SLIDING, _SPARSE, num_attention_heads_per_layer=[18, 18, 12] * 2
    ),
    small(
        "ernie4_5_moe",
        _moe("moe_num_experts", "moe_k", moe_num_shared_experts=2),
        moe_layer_start_index=1,
        moe_layer_end_index=4,
        moe_layer_interval=2,
    ),
    small(
        "deepseek_v4",
        _HEAD | _INDEX | _moe("n_routed_experts", n_shared_experts=1),
        {"num_key_value_heads": 1, "q_lora_rank": 88, "o_groups": 3, "o_lora_rank": 34},
        compress_ratios=[0, 4, 128, 4, 128, 4, 0],
        hc_mult=4,
        without=_NO_MLP,
    ),
    small(
        "kimi_linear",
        _MLA | _moe(per_token="num_experts_per_token", num_shared_experts=1),
        first_k_dense_replace=1,
        linear_attn_config={
            "full_attn_layers": [3, 6],
            "kda_layers": [1, 2, 4, 5],
            "num_heads": 5,
            "head_dim": 26,
        },
    ),
    small(
        "longcat_flash",
        _MLA | {"n_routed_experts": 10, "zero_expert_num": 5, "moe_topk": 3, "num_layers": 3},
        ffn_hidden_size=1100,
        expert_ffn_hidden_size=52,
        without=[*_NO_MLP, "num_hidden_layers"],
    ),
    small(
        "gemma4_text",
        _GEMMA_4 | _moe(per_token="top_k_experts", enable_moe_block=True),
        attention_k_eq_v=True,
        num_global_key_value_heads=1,
        hidden_size_per_layer_input=0,
    ),
    small("gemma3n_text", _HEAD, _SLIDING, _PER_LAYER, num_kv_shared_layers=2),
    small("recurrent_gemma", block_types=["recurrent", "recurrent", "attention"]),
    small("nemotron_h", _NEMOTRON, hybrid_override_pattern="ME*M-E"),
    small("bamba", _MAMBA_2, attn_layer_indices=[2]),
    small("falcon_h1", _MAMBA_2, mamba_d_ssm=240, mamba_n_heads=10),
    small("granitemoehybrid", _MAMBA_2, _MIXTRAL, _LINEAR, shared_intermediate_size=76),
    small(
        "jamba",
        {"num_experts": 10, "num_experts_per_tok": 3, "mamba_d_state": 18, "mamba_expand": 2},
        {"attn_layer_period": 3, "attn_layer_offset": 1},
        {"expert_layer_period": 2, "expert_layer_offset": 1},
    ),
    small("lfm2", full_attn_idxs=[2], block_auto_adjust_ff_dim=True, block_multiple_of=256),
    small("lfm2_moe", _CONV, _moe(num_dense_layers=2)),
    small("lfm3", _HEAD, _CONV, use_attention_gate=True),
]
SMALL = {config["model_type"]: config for config in _ONE_EACH} | {
    "GLM with shared indexers": small(
        "glm_moe_dsa", _MLA, _DEEPSEEK, _INDEX, index_topk_freq=3, index_skip_topk_offset=1
    ),
    "a small Gemma 4": small(
        "gemma4_text", _GEMMA_4, _PER_LAYER, num_kv_shared_layers=3, use_double_wide_mlp=True
    ),
    "Nemotron with latent experts": small(
        "nemotron_h",
        _NEMOTRON,
        layers_block_type=["mamba", "moe", "attention", "moe"],
        moe_latent_size=44,
        without=["num_hidden_layers"],
    ),
    "Granite with no experts": small(
        "granitemoehybrid", _MAMBA_2, _LINEAR, num_local_experts=0, shared_intermediate_size=76
    ),
}
