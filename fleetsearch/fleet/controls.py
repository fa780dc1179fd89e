"""Choosing the control: the product with which a card shows, after a fault, that it still works.

A card is blamed for failing it, so it must be one that a healthy card passes. It therefore has a
layout, type and batch that have passed already or, until any has, those of the job that failed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fleetsearch.hardware.memory import gemm_fits
from fleetsearch.records.device import Device
from fleetsearch.records.results import Gemm
from fleetsearch.records.shape import Layout, Shape

CONTROL = Shape(256, 256, 256)

ProductForm = tuple[Layout, str, int]  # a product's layout, type and batch


class Controls:
    """The controls of one run. They run on the device's own backend, or on its referee."""

    def __init__(self, shapes: Sequence[Shape]) -> None:
        """`shapes` are the user's own, which are tried where no shape is known to work."""
        self._shapes = shapes
        self._smallest_passed: defaultdict[str, dict[ProductForm, Gemm]] = defaultdict(
            dict
        )  # by model
        self._suggested: dict[str, Sequence[Gemm]] = {}  # by UUID

    def passed(self, gemm: Gemm, device: Device) -> None:
        """Note that this product has run."""
        if _can_be_control(gemm, device):
            known, form = self._smallest_passed[device.model], _form(gemm, device)
            known[form] = min(known.get(form, gemm), gemm, key=lambda each: each.operations)

    def suggest(self, device: Device, gemms: Sequence[Gemm]) -> None:
        """Name the card's guesses, in place of the user's shapes."""
        self._suggested[device.uuid] = gemms

    def reliable(self, device: Device, failed: Gemm | None) -> Gemm | None:
        """A small product that any healthy card of the model passes, if one is known."""
        like, passed = self._like(device, failed), self._smallest_passed[device.model]
        proven = passed.get(_form(like, device)) or next(iter(passed.values()), None)
        if not device.can.any_shape:
            return proven
        control = replace(proven or like, shape=CONTROL)
        fits = gemm_fits(control, control.dtype or device.dtype, device.memory_bytes)
        return control if fits else proven or replace(control, batch=1)

    def guesses(self, device: Device, failed: Gemm | None) -> list[Gemm]:
        """Products to try while none is reliable. One that fails says nothing against the card."""
        like = self._like(device, failed)
        users_own = (replace(like, shape=shape) for shape in self._shapes)
        guesses = self._suggested.get(device.uuid, users_own)
        return [each for each in guesses if not failed or each.shape != failed.shape]

    def _like(self, device: Device, failed: Gemm | None) -> Gemm:
        """A product of the form that the run needs."""
        if failed and _can_be_control(failed, device):
            return failed
        usual = Gemm(CONTROL, device.can.usual_layout)
        return next(iter(self._suggested.get(device.uuid, ())), usual)


def _can_be_control(gemm: Gemm, device: Device) -> bool:
    return gemm.backend in (None, device.backend) and not gemm.groups


def _form(gemm: Gemm, device: Device) -> ProductForm:
    return gemm.layout, gemm.dtype or device.dtype, gemm.batch
