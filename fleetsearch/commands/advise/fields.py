"""A config's fields, under one name each, however its family spells them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from fleetsearch.commands.advise.families import Family
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE

OPTIONS = ("hidden", "mlp", "vocab", "heads", "kv_heads", "layers")
# The usual spelling comes first. A dot leads into a nested object.
SPELLINGS = {
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model"),
    "mlp": ("intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
    "vocab": ("vocab_size",),
    "heads": ("num_attention_heads", "n_head", "n_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "attn_config.kv_n_heads"),
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "dense_mlp": ("dense_intermediate_size", "intermediate_size_mlp", "mlp_only_intermediate_size"),
    "experts": (
        *("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts"),
        "ffn_config.moe_num_experts",
    ),
    "experts_per_token": (
        *("num_experts_per_tok", "num_experts_per_token", "top_k_experts", "moe_k", "moe_top_k"),
        *("moe_topk", "ffn_config.moe_top_k"),
    ),
    "expert_mlp": ("moe_intermediate_size", "expert_ffn_hidden_size", "ffn_config.ffn_hidden_size"),
    "expert_hidden": ("moe_latent_size", "routed_expert_hidden_size"),
    "shared_experts": (
        *("n_shared_experts", "num_shared_experts", "moe_num_shared_experts", "num_shared_expert"),
    ),
    "shared_mlp": (
        *("shared_expert_intermediate_size", "shared_intermediate_size", "share_expert_dim"),
        "moe_shared_expert_intermediate_size",
    ),
    "dense_layers": ("first_k_dense_replace", "num_dense_layers", "moe_layer_start_index"),
    "index_heads": ("index_n_heads", "sparse_attention_config.sparse_num_index_heads"),
    "index_dim": ("index_head_dim", "sparse_attention_config.sparse_index_dim"),
    "linear_heads": ("linear_num_heads", "linear_attn_config.num_heads"),
    "linear_dim": ("linear_head_dim", "linear_attn_config.head_dim"),
    "ssm_heads": ("mamba_num_heads", "mamba_n_heads"),
    "ssm_state": ("ssm_state_size", "mamba_d_state", "state_size"),
    "ssm_groups": ("n_groups", "mamba_n_groups"),
    "ssm_expand": ("mamba_expand", "expand"),
    "ssm_rank": ("mamba_dt_rank", "time_step_rank"),
}


def whole_number(name: str, value: object, least: int = 1) -> int:
    match = re.fullmatch(r"\s*([0-9]{1,9})(\.0*)?\s*", str(value))
    if match and least <= int(match[1]) <= MAX_SIDE:
        return int(match[1])
    raise InputError(f"{name} is {value!r:.40}, not a whole number from {least} to {MAX_SIDE}")


def flattened(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, and also the fields of each nested object under the name OUTER.INNER."""
    nested = {name: value for name, value in values.items() if isinstance(value, Mapping)}
    inner = {f"{name}.{k}": v for name, value in nested.items() for k, v in value.items()}
    return {**values, **inner}


@dataclass(frozen=True)
class Fields:
    """A config's values, read under the names of SPELLINGS and with its family's defaults."""

    values: Mapping[str, Any]
    family: Family
    given: Mapping[str, int] = field(default_factory=dict)  # these override the values

    def changed(self, given: Mapping[str, int]) -> "Fields":
        return replace(self, given={**self.given, **given})

    def optional(self, name: str, least: int = 0) -> int:
        """The field's value, or its family's default, or 0."""
        if name in self.given:
            return self.given[name]
        names = self._spellings(name)
        found = {n: whole_number(n, self._single(n), least) for n in names if self._filled(n)}
        if len(set(found.values())) > 1:
            raise InputError(f"the config's {' and '.join(found)} disagree")
        is_null = any(each in self.values for each in names)
        return next(iter(found.values()), 0 if is_null else self.family.defaults.get(name, 0))

    def required(self, name: str) -> int:
        if size := self.optional(name, least=1):
            return size
        option = f": add it, or give --{name.replace('_', '-')}" if name in OPTIONS else ""
        raise InputError(f"the config has no {self._spellings(name)[0]}{option}")

    def has(self, name: str) -> bool:
        return any(map(self._filled, self._spellings(name)))

    def flag(self, name: str) -> bool:
        value = self.values[name] if self.has(name) else self.family.defaults.get(name, False)
        if value not in (True, False):
            raise InputError(f"the config's {name} is {value!r:.40}, not true or false")
        return bool(value)

    def listed(self, name: str) -> list[Any]:
        if not isinstance(value := self.values.get(name) or [], list | tuple):
            raise InputError(f"the config's {name} is {value!r:.40}, not a list")
        return list(value)

    def numbers(self, name: str) -> list[int]:
        return [whole_number(name, each, 0) for each in self.listed(name)]

    def is_list(self, name: str) -> bool:
        return isinstance(self.values.get(name), list | tuple)

    def _spellings(self, name: str) -> tuple[str, ...]:
        return self.family.spellings.get(name) or SPELLINGS.get(name, (name,))

    def _filled(self, spelling: str) -> bool:
        return self.values.get(spelling) not in (None, "auto")

    def _single(self, spelling: str) -> object:
        """A field's value. Some configs give a list that repeats one value for every layer."""
        value = self.values[spelling]
        repeated = self.is_list(spelling) and value and all(each == value[0] for each in value)
        return value[0] if repeated else value
