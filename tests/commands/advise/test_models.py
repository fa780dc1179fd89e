"""From a config to the products of one step."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fleetsearch.commands.advise.blocks import Split
from fleetsearch.commands.advise.config import architecture
from fleetsearch.commands.advise.config_file import read_config
from fleetsearch.commands.advise.transformer import Transformer
from fleetsearch.records.errors import InputError
from tests.commands.advise.configs import DEEPSEEK, GPT2, LLAMA, MIXTRAL, MODELS, QWEN_MOE, SMALL


def products(config, tokens=1000, fused=False, tp=1, ep=1, inference=False):
    model = Transformer(architecture(config, {}, fused=fused), (tokens,), Split(tp, ep), inference)
    uses = model.uses(model.sizes)
    return {(u.layer, u.direction): (u.times * u.count, *u.shape, u.layout) for u in uses}


def whole(config, **options):
    return Transformer(architecture(config, options), (1,))


def forward(config, **settings):
    found = products(config, inference=True, **settings)
    return {layer: use[:4] for (layer, _), use in found.items()}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_every_weight_of_a_real_model_is_counted(name, fused):
    config, parameters = MODELS[name]
    model = Transformer(architecture(config, {}, fused=fused), (1,))
    assert model.parameters(model.sizes) == parameters


def test_each_pass_has_its_own_shape_and_layout():
    llama, gpt2 = products(LLAMA), products(GPT2)
    assert llama["mlp down", "forward"] == (32, 1000, 4096, 14336, "nt")
    assert llama["mlp down", "input gradient"] == (32, 1000, 14336, 4096, "nn")
    assert llama["mlp down", "weight gradient"] == (32, 4096, 14336, 1000, "tn")
    # GPT-2's blocks keep their weights the other way round, and its logits do not.
    assert gpt2["q+k+v", "forward"] == (12, 1000, 2304, 768, "nn")
    assert gpt2["q+k+v", "input gradient"] == (12, 1000, 768, 2304, "nt")
    assert gpt2["q+k+v", "weight gradient"] == (12, 768, 2304, 1000, "tn")
    assert gpt2["logits", "forward"] == (1, 1000, 50257, 768, "nt")


def test_tensor_parallel_shards():
    assert forward(LLAMA, tp=16) == {
        "q": (32, 1000, 256, 4096),
        "k, v": (64, 1000, 128, 4096),  # 8 heads on 16 devices: one each
        "attention out": (32, 1000, 4096, 256),
        "mlp gate, up": (64, 1000, 896, 4096),
        "mlp down": (32, 1000, 4096, 896),
        "logits": (1, 1000, 8016, 4096),
    }
    fused = forward(LLAMA, tp=4, fused=True)
    assert (fused["q+k+v"][2], fused["mlp gate+up"][2]) == (1024 + 2 * 256, 2 * 3584)
    latent = forward(DEEPSEEK, tp=8)
    assert [latent[name][2] for name in ("q down", "q", "kv down", "kv", "router")] == [
        *(1536, 16 * 192, 576, 16 * 256, 256)
    ]


def test_experts_see_their_share_of_the_tokens():
    assert forward(MIXTRAL)["expert down"] == (8 * 32, 250, 4096, 14336)
    assert forward(MIXTRAL, tokens=1)["expert down"] == (2 * 32, 1, 4096, 14336)
    assert "mlp down" not in forward(MIXTRAL)
    assert forward(DEEPSEEK)["mlp down"] == (3, 1000, 7168, 18432)
    assert forward(DEEPSEEK)["shared down"] == (58, 1000, 7168, 2048)


@pytest.mark.parametrize(
    ("tp", "ep", "experts", "rows", "width"),
    [(4, 1, 256, 32, 512), (4, 2, 128, 32, 1024), (4, 4, 64, 32, 2048), (2, 32, 8, 512, 2048)],
)
def test_expert_parallelism_shares_out_whole_experts(tp, ep, experts, rows, width):
    found = forward(DEEPSEEK, tokens=1024, tp=tp, ep=ep)
    assert found["expert gate+up"] == (58 * experts, rows, 2 * width, 7168)
    assert found["shared down"] == (58, 1024, 7168, 2048 // tp)
    # However they are shared, the devices of one tensor-parallel group do one pass's work.
    assert tp * experts * rows * width == 1024 * 8 * 2048


@pytest.mark.parametrize(
    ("config", "tp", "ep", "message"),
    [(LLAMA, 1, 2, "with experts"), (MIXTRAL, 1, 3, "the 8 experts"), (QWEN_MOE, 4, 6, "other")],
)
def test_experts_must_share_out(config, tp, ep, message):
    with pytest.raises(InputError, match=message):
        products(config, tp=tp, ep=ep)


def test_active_parameters_leave_out_the_experts_that_a_token_does_not_meet():
    idle = 58 * (256 - 8) * 3 * 7168 * 2048
    assert whole(DEEPSEEK).parameters({}, active=True) == MODELS["DeepSeek V3"][1] - idle
    assert whole(LLAMA).parameters({}, active=True) == MODELS["Llama 3 8B"][1]


def test_hybrid_layers_are_cut_by_their_heads():
    delta = forward(SMALL["qwen3_5_text"], tp=2)
    assert delta["delta q+k+v"] == (4, 1000, 2 * 14 + 3 * 22, 192)
    assert delta["q+gate"] == (2, 1000, 2 * 6 * 40, 192)
    assert forward(SMALL["nemotron_h"], tp=2)["mamba in"] == (2, 1000, 2 * 7 * 24 + 2 * 18 + 7, 192)
    compressed = forward(SMALL["deepseek_v4"], tp=3)
    assert compressed["attention out down"] == (6, 1000, 34, 4 * 40)
    assert compressed["index q"] == (3, 1000, 5 * 26, 88)  # whole on every device


@pytest.mark.parametrize(
    ("fields", "left_out", "attention_layers"),
    [
        ({"layer_types": ["full_attention", "retention"] * 16}, "the retention layers", 16),
        ({"layer_types": ["linear_attention"] * 32}, "the linear_attention layers", 0),
        ({"mamba_d_state": 16}, "the attention and mamba_d_state layers", 0),
        ({"cross_attention_layers": [3, 8]}, "the cross-attention layers", 30),
    ],
)
def test_unknown_layers_are_left_out_by_name_and_the_rest_is_counted(
    fields, left_out, attention_layers
):
    model = whole(LLAMA | fields)
    assert model.left_out == (left_out,)
    missing = (32 - attention_layers) * 4096 * (2 * 4096 + 2 * 1024)
    assert model.parameters({}) == MODELS["Llama 3 8B"][1] - missing
    assert "left out" in model.rule("hidden").fixed


def test_a_searched_model_has_a_width_and_an_attention_for_each_layer():
    def block(factor, group):
        attention = {"n_heads_in_group": group, "no_op": not group}
        return {"attention": attention, "ffn": {"ffn_mult": factor, "no_op": not factor}}

    blocks = [block(5.25, 4), block(1.0, None), block(5.25, 4), block(None, 8)]
    config = LLAMA | {"model_type": "nemotron-nas", "num_hidden_layers": 4, "block_configs": blocks}
    model = whole(config | {"intermediate_size": None, "num_key_value_heads": None})
    attention = 4096 * (3 * 2 * 4096 + 2 * (2 * 1024 + 512))
    others = attention + 3 * 4096 * 2816 + 2 * 128256 * 4096
    assert model.sizes["mlp"] == 14336
    assert model.parameters({"mlp": 14000}) == others + 2 * 3 * 4096 * 14000


def test_families_with_code_of_their_own_have_the_published_sizes():
    qwen = LLAMA | {"model_type": "qwen", "intermediate_size": 22016, "vocab_size": 151936}
    assert round(whole(qwen | {"num_key_value_heads": None}).parameters({}) / 1e9, 2) == 7.72
    glm = {"model_type": "chatglm", "hidden_size": 4096, "ffn_hidden_size": 13696, "num_layers": 28}
    glm |= {"num_attention_heads": 32, "multi_query_group_num": 2, "padded_vocab_size": 65024}
    assert round(whole(glm).parameters({}) / 1e9, 2) == 6.24


@pytest.mark.parametrize(("version", "tied"), [("4.57.0", True), ("5.2.0", False)])
def test_the_version_says_which_config_ties_a_vision_models_head(version, tied):
    config = {"text_config": LLAMA | {"tie_word_embeddings": True}, "tie_word_embeddings": False}
    missing = MODELS["Llama 3 8B"][1] - whole(
        config | {"transformers_version": version}
    ).parameters({})
    assert missing == (128256 * 4096 if tied else 0)


def test_options_override_a_config_or_stand_for_one():
    assert whole(LLAMA, mlp=14000).sizes["mlp"] == 14000
    assert whole(MIXTRAL, mlp=14000).sizes["expert_mlp"] == 14000
    assert whole(QWEN_MOE, mlp=1400).sizes["expert_mlp"] == 1400
    assert whole(DEEPSEEK, mlp=18000).sizes["expert_mlp"] == 2048
    hybrid = SMALL["qwen3_5_text"]  # its pattern of layers goes on
    outs = {u.layer: u.times for u in whole(hybrid, layers=12).uses({}) if "out" in u.layer}
    assert outs == {"delta out": 8, "attention out": 4}
    bare = Transformer(architecture(None, {"hidden": 64, "mlp": 100}, gated=False), (8,))
    assert (bare.sizes, bare.parameters(bare.sizes)) == ({"mlp": 100}, 32 * 2 * 6400)
    assert "32 layers" in " ".join(bare.notes)


def test_an_unknown_model_says_what_was_assumed():
    found = architecture(LLAMA | {"model_type": "mine", "hidden_act": "gelu"}, {})
    assert not found.fields.family.gated
    assert all(words in " ".join(found.notes) for words in ("not known", "--gated"))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (LLAMA | {"hidden_size": None}, "no hidden_size"),
        (LLAMA | {"intermediate_size": None}, "no intermediate_size"),
        (LLAMA | {"vocab_size": 0}, "vocab_size is 0"),
        (LLAMA | {"hidden_size": True}, "hidden_size is True"),
        (LLAMA | {"intermediate_size": 10922.67}, "intermediate_size is 10922.67"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size is"),
        (LLAMA | {"num_hidden_layers": 10**6}, "num_hidden_layers is"),
        (LLAMA | {"n_embd": 768}, "hidden_size and n_embd disagree"),
        (LLAMA | {"num_attention_heads": 24}, "does not divide by num_attention_heads"),
        (LLAMA | {"num_key_value_heads": 5}, "does not divide by num_key_value_heads"),
        (LLAMA | {"tie_word_embeddings": "no"}, "tie_word_embeddings is"),
        (LLAMA | {"head_dim": 2**20}, "the limit is"),
        (LLAMA | {"layer_types": ["full_attention"]}, "more layers than the 1 that it lists"),
        (LLAMA | {"is_encoder_decoder": True}, "is_encoder_decoder describes"),
        (LLAMA | {"model_type": "jetmoe"}, "model_type describes"),
        (LLAMA | {"moe_size": 8}, "moe_size, but no num_experts"),
        (MIXTRAL | {"num_experts_per_tok": 9}, "num_experts_per_tok is 9"),
        (DEEPSEEK | {"v_head_dim": None}, "no v_head_dim"),
        ([LLAMA], "one JSON object"),
    ],
)
def test_a_missing_or_senseless_field_is_named(config, message):
    with pytest.raises(InputError, match=message):
        products(config)


@pytest.mark.parametrize(("tp", "message"), [(5, "attention heads"), (6, "key-value heads")])
def test_heads_must_share_out(tp, message):
    with pytest.raises(InputError, match=message):
        products(LLAMA | {"num_attention_heads": 24, "head_dim": 128}, tp=tp)


def test_config_files(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(
        json.dumps(LLAMA | {"hidden_size": "4096", "vocab_size": 128256.0}), "utf-8-sig"
    )
    assert products(read_config(tmp_path)) == products(LLAMA)
    for text, message in (
        ('{"a": 1, "a": 2}', "a is given twice"),
        ('{\n"a": }', "line 2"),
        ("null", "one JSON object"),
    ):
        path.write_text(text)
        with pytest.raises(InputError, match=message):
            read_config(path)


values = st.none() | st.integers(-1, 64) | st.floats() | st.text(max_size=2) | st.booleans()


@settings(max_examples=400)
@given(st.sampled_from([*SMALL.values(), *(config for config, _ in MODELS.values())]), st.data())
def test_any_damage_gives_real_products_or_bad_input(config, data):
    others = "head_dim", "text_config", "block_configs", "per_layer_config", "layer_types"
    damage = st.dictionaries(
        st.sampled_from([*config, *others]),
        values | st.lists(values, max_size=2) | st.just({}),
        max_size=2,
    )
    try:
        found = products(config | data.draw(damage))
    except InputError:
        return
    assert all(min(use[:4]) >= 1 for use in found.values())
