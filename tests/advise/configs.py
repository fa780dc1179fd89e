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
