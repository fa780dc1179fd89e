"""The products that one step of a model runs on one device."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from fleetsearch.commands.advise.blocks import KINDS, UNSPLIT, Linear, Split, experts_met
from fleetsearch.commands.advise.config import Architecture
from fleetsearch.commands.advise.workload import ModelSizes, SizeRule, Use
from fleetsearch.records.errors import InputError
from fleetsearch.records.shape import MAX_SIDE, Layout, Shape

HEAD_STEP = 8  # fused attention kernels need a head's size to be a multiple of this
MAX_MATRICES = 500  # that differ


@dataclass(frozen=True)
class Transformer:
    """The Workload of a transformer model."""

    architecture: Architecture
    tokens: tuple[int, ...]  # in each kind of pass
    split: Split = UNSPLIT
    inference: bool = False

    def __post_init__(self) -> None:
        tp, ep = self.split
        if ep > 1 and not self.architecture.has("experts"):
            raise InputError("--ep is for a model with experts")
        if ep % tp and tp % ep:
            raise InputError(f"one of --tp {tp} and --ep {ep} must divide the other")
        self.parameters(self.sizes)  # it reads every field, so a bad one is found now
        if (count := len(list(self._linears(self.sizes, self.split)))) > MAX_MATRICES:
            raise InputError(
                f"the model has {count} different matrices: the limit is {MAX_MATRICES}"
            )
        for use in self.uses(self.sizes):
            if max(*use.shape, use.count * use.shape.m) > MAX_SIDE:
                size = f"{use.count} of {use.shape}" if use.count > 1 else use.shape
                raise InputError(f"{use.layer} would be {size}: the limit is {MAX_SIDE} a side")

    @property
    def sizes(self) -> ModelSizes:
        sizes = dict(self.architecture.sizes)
        if not self.architecture.fields.optional("heads"):
            del sizes["hidden"]  # without the heads, none is known to be valid
        return sizes

    @property
    def left_out(self) -> tuple[str, ...]:
        return self.architecture.left_out

    @property
    def notes(self) -> list[str]:
        model = self.architecture
        notes = [
            "Only the linear layers are counted: not attention itself, norms, activations or "
            "communication. A whole step gains less.",
            *model.notes,
        ]
        if model.has("experts"):
            notes.append("The tokens are assumed to spread evenly over the experts.")
        if self.inference and model.has("logits"):
            notes.append("Logits are counted for every token.")
        return notes

    def rule(self, name: str) -> SizeRule:
        model, fields = self.architecture, self.architecture.fields
        if name == "expert_mlp" and (
            fields.optional("shared_mlp") or not fields.optional("shared_experts")
        ):
            return SizeRule(self.split.expert_tp, self.split.expert_tp)
        if name == "expert_mlp":  # the shared experts are as wide, and are cut by --tp
            return SizeRule(self.split.tp, self.split.expert_tp)
        if name != "hidden":
            return SizeRule(self.split.tp, self.split.tp, grows_only=name == "vocab")
        if model.left_out:
            return SizeRule(fixed="it also sizes the layers that are left out")
        if model.has("mamba", "mamba_2") and not fields.has("mamba_head_dim"):
            return SizeRule(fixed="it also sizes the state-space layers")
        heads = fields.required("heads")
        if fields.optional("head_dim") or model.has("latent_attention"):
            return SizeRule(heads, caveat="With a new hidden size, keep the size of a head.")
        caveat = "A new hidden size changes the size of a head: time attention yourself."
        return SizeRule(heads * HEAD_STEP, caveat=caveat)

    def uses(self, sizes: Mapping[str, int]) -> list[Use]:
        linears = list(self._linears(sizes, self.split))
        return [use for n in self.tokens for each in linears for use in self._passes(each, n)]

    def parameters(self, sizes: Mapping[str, int], active: bool = False) -> int:
        """The weights of all linear layers and embeddings, or with `active` those a token uses."""
        fields = self.architecture.fields.changed(sizes)
        total = fields.optional("vocab_size_per_layer_input") * fields.optional(
            "hidden_size_per_layer_input"
        )
        total *= fields.required("layers")
        if not fields.flag("tie_word_embeddings"):
            total += fields.optional("vocab") * fields.required("hidden")
        for each in self._linears(sizes, UNSPLIT):
            stack = experts_met(fields) if active and each.routed else each.stack
            total += each.inputs * each.outputs * each.copies * stack
        return total

    def _linears(self, sizes: Mapping[str, int], split: Split) -> Iterator[Linear]:
        fields = self.architecture.fields.changed(sizes)
        for block, count in self.architecture.blocks.items():
            for each in KINDS[block.kind](fields.changed(dict(block.own)), split):
                name = f"{block.label} {each.name}".strip()
                yield each._replace(name=name, copies=count * each.copies)

    def _passes(self, linear: Linear, tokens: int) -> Iterator[Use]:
        name, inputs, outputs, times, count, routed = linear
        rows, fields = tokens, self.architecture.fields
        if routed:
            choices = tokens * self.split.sources * experts_met(fields)
            here = -(-choices // self.split.ep)
            count = min(count, here)  # the other experts have no work
            rows = round(here / count)
        flipped = fields.family.stored_transposed and name != "logits"
        weight = (inputs, outputs) if flipped else (outputs, inputs)
        steps: list[tuple[str, Shape, Layout]] = [
            ("forward", Shape(rows, outputs, inputs), "nn" if flipped else "nt"),
            ("input gradient", Shape(rows, inputs, outputs), "nt" if flipped else "nn"),
            ("weight gradient", Shape(*weight, rows), "tn"),
        ]
        for direction, shape, layout in steps[:1] if self.inference else steps:
            ragged = routed and layout != "tn"  # in a weight gradient, the rows are K
            yield Use(name, direction, times, shape, layout, count, ragged, tokens)
