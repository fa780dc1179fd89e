"""A product as a user lists it, and how other tools' conventions become ours."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fleetsearch.records.dtype_names import known_dtype
from fleetsearch.records.shape import Layout, Shape

_OTHER_FP8 = "e5m2", "e4m3fnuz", "f8_fnuz_r", "bf8_r"
_LAYOUTS: dict[tuple[bool, bool], Layout] = {
    (False, True): "nt",
    (False, False): "nn",
    (True, False): "tn",
}


class Listed(NamedTuple):
    """One listed product. What the list does not say is None, and is left to the options."""

    shape: Shape
    dtype: str | None = None
    layout: Layout | None = None
    batch: int | None = None


@dataclass
class ProductList:
    """The products of a list, with notes on how it was read."""

    products: list[Listed] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # on how it was read, and what was left out

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def oriented(
        self, shape: Shape, a_transposed: bool, b_transposed: bool, column_major: bool = False
    ) -> tuple[Shape, Layout]:
        """Our shape and layout for C = op(A) op(B).

        Read by rows, a column-major product is C^T = op(B)^T op(A)^T: the operands change places.
        """
        if column_major:
            shape, a_transposed, b_transposed = _exchanged(shape), b_transposed, a_transposed
        if a_transposed and b_transposed:
            self.note(
                "layout tt is timed as nn with M and N exchanged, which reads the same operands "
                "and stores C transposed"
            )
            return _exchanged(shape), "nn"
        return shape, _LAYOUTS[a_transposed, b_transposed]

    def tool_dtype(self, a_type: str, b_type: str, in_tf32: bool = False) -> str | None:
        """Our type for the operands that a tool ran. None, with a note, if we have no such."""
        a_name, b_name = (self._nearest(each) for each in (a_type, b_type))
        if a_name and a_name == b_name:
            return "tf32" if in_tf32 and a_name == "fp32" else a_name
        types = " by ".join(dict.fromkeys(each.strip()[:30] for each in (a_type, b_type)))
        self.note(f"products of {types} were left out: there is no such --dtype")
        return None

    def _nearest(self, name: str) -> str | None:
        if any(other in name.lower() for other in _OTHER_FP8):
            self.note("every 8-bit floating-point type is timed as --dtype fp8")
            return "fp8"
        return known_dtype(name)


def product_text(shape: Shape, batch: int | None) -> str:
    return f"{batch} of {shape}" if batch and batch > 1 else str(shape)


def _exchanged(shape: Shape) -> Shape:
    return Shape(shape.n, shape.m, shape.k)
