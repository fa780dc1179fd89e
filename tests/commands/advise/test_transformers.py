"""Every family's matrices, against the model that transformers builds on the meta device."""

import copy
import json
import re
from collections import Counter

import pytest

from fleetsearch.commands.advise.config import architecture
from fleetsearch.commands.advise.families import FAMILIES
from fleetsearch.commands.advise.transformer import Transformer
from tests.commands.advise.configs import MODELS, SMALL

pytestmark = pytest.mark.exhaustive

# Their makers ship the code. Here only the published sizes of some can be checked.
NOT_IN_TRANSFORMERS = {
    *("baichuan", "bailing_moe", "chatglm", "deepseek_ref", "internlm2", "kimi_k2", "mimo"),
    *("minimax_m1", "minimax_m3", "minimax_m3_vl", "minimax_text_01", "nemotron-nas", "qwen"),
    "step3p7",
}
NOT_MULTIPLIED = r"conv1d|conv_1d|conv\.conv|A_log|position|wpe|token_type|bias|_extend"
TABLE = r"embed_tokens|embeddings|embed_in|wte|tokens_embed"


def build(config):
    """The config as transformers saves it, the shapes of its matrices, and its parameters."""
    import torch
    import transformers

    made = transformers.AutoConfig.for_model(**copy.deepcopy(config)).get_text_config()
    with torch.device("meta"):
        if type(made) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            model = transformers.AutoModelForCausalLM.from_config(made)
        else:  # the text of a vision model, which has no head of its own
            model = getattr(transformers, type(made).__name__.replace("Config", "Model"))(made)
            model.lm_head = torch.nn.Linear(made.hidden_size, made.vocab_size)
            if config.get("tie_word_embeddings"):
                model.lm_head.weight = model.embed_tokens.weight

    def matrices(**how):
        found = model.named_parameters(**how)
        return {name: p for name, p in found if p.ndim > 1 and not re.search(NOT_MULTIPLIED, name)}

    shapes = Counter()
    for name, weight in matrices(remove_duplicate=False).items():
        if not re.search(TABLE, name):
            *stack, rows, columns = weight.shape
            if "o_a_proj" in name:  # its groups are stacked along the rows
                stack, rows = [made.o_groups], rows // made.o_groups
            shapes[*sorted((rows, columns))] += stack[0] if stack else 1
    saved = json.loads(made.to_json_string())
    return saved, shapes, sum(weight.numel() for weight in matrices().values())


def read(config):
    model = Transformer(architecture(config, {}), (2**16,), inference=True)
    shapes = Counter()
    for use in model.uses({}):
        shapes[*sorted(use.shape[1:])] += use.times * use.count
    return shapes, model.parameters({}), model.left_out


def test_every_family_that_transformers_has_is_tested():
    import transformers

    tested = {config["model_type"] for config in SMALL.values()}
    assert FAMILIES.keys() - tested == NOT_IN_TRANSFORMERS
    assert NOT_IN_TRANSFORMERS & {*transformers.CONFIG_MAPPING} <= {"minimax_m3_vl", "step3p7"}


@pytest.mark.parametrize("name", SMALL)
def test_each_matrix_is_found_in_a_config_as_written_and_as_saved(name):
    saved, their_shapes, their_parameters = build(SMALL[name])
    for config in SMALL[name], saved:
        shapes, parameters, left_out = read(config)
        if left_out:
            assert shapes < their_shapes
            assert parameters < their_parameters
        elif name == "dbrx":  # its experts lie in three tall matrices
            assert parameters == their_parameters
        else:
            assert (shapes, parameters) == (their_shapes, their_parameters)


@pytest.mark.parametrize("name", MODELS)
def test_the_counts_that_the_quick_tests_expect(name):
    config, parameters = MODELS[name]
    assert build(config)[2] == parameters
