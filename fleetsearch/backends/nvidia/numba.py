"""Our own kernels, written in numba.cuda: the default backend on an NVIDIA GPU."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, cast

from fleetsearch.backends.admission import refusal
from fleetsearch.backends.host import usable_cores
from fleetsearch.backends.nvidia.cuda import VOLTA_AND_TURING, CudaBackend
from fleetsearch.backends.nvidia.numba_choice import Chooser
from fleetsearch.backends.nvidia.race import fastest
from fleetsearch.hardware.peaks import bandwidth_gbs
from fleetsearch.records.device import Abilities, Device
from fleetsearch.records.faults import DeviceError, Fault, FaultKind
from fleetsearch.records.results import Gemm
from fleetsearch.records.setup import Setup
from fleetsearch.records.shape import Layout, Shape
from fleetsearch_kernels.dtypes import DTYPES
from fleetsearch_kernels.gemm import catalog
from fleetsearch_kernels.gemm.variants import DEVICE_CODE, Plan, Unsupported, reduce_kernel
from fleetsearch_kernels.runtime.build import MAX_COMPILERS, Kernel, locate, source_digest

if TYPE_CHECKING:
    from fleetsearch.backends.nvidia.operands import Bind, OperandSets

# The major numbers of compute capabilities.
DATA_CENTRE_BLACKWELL, DESKTOP_BLACKWELL = (10, 11), 12
LAUNCH = "fleetsearch_kernels.gemm.launch"
MOST_PLANNED_AHEAD = 2000  # products. Later ones have their kernels built when their turn comes.
BUILDS_A_COMPILER = 4  # in one go, which must end within a worker's time to start


class NumbaBackend(CudaBackend):
    """The `numba` backend. The device decides the kernel family, and a race picks the plan."""

    def __init__(self, setup: Setup, index: int) -> None:
        super().__init__(setup, index)
        gpu = self.gpu
        self._families = catalog.families(self.dtype, gpu.capability)
        self.family = setup.kernel or next(iter(self._families), "")
        if self.family not in self._families:
            raise DeviceError(FaultKind.SETUP, self._refusal())
        memory_gbs = bandwidth_gbs(super().describe())
        self.chooser = Chooser(self.family, self.dtype, gpu.capability, gpu.sm_count, memory_gbs)
        self.can = Abilities(
            dtypes=self._dtypes(setup.kernel),
            layouts=cast("tuple[Layout, ...]", catalog.layouts(self.family, self.dtype)),
            batches=True,
            groups=True,
        )
        self._winners: dict[Gemm, Plan] = {}
        self._built: set[Kernel] = set()
        self._any_shape = False

    def describe(self) -> Device:
        device = super().describe()
        code = f"{DEVICE_CODE}.{self.family}", f"{DEVICE_CODE}.reduce", LAUNCH, Chooser.__module__
        version = f"{self.family}-{source_digest(*code)[:8]}{self.chooser.digest[:4]}"
        return replace(
            device,
            tiles=self.chooser.stock_tiles(),
            versions=device.versions | {"kernel": version},
            notes=(*device.notes, *self._notes()),
        )

    def choose(self, gemm: Gemm) -> Sequence[Plan]:
        """The plans to race, likeliest first.

        An audit compares bits between cards, and a search compares their rates on a reference. So
        they keep the model's first, which also spares a search's trials the race's time and heat.
        """
        plans = () if gemm.no_plans else self.chooser.likeliest(replace(gemm, only_plan=""))
        if gemm.only_plan:
            return [plan for plan in plans if plan.name == gemm.only_plan]
        return plans if self.autotune and not gemm.stock_only else plans[:1]

    def plans(self, gemm: Gemm) -> list[str]:
        return [plan.name for plan in self.choose(gemm)]

    def kernels(self, shapes: list[Shape] | None) -> list[Kernel]:
        self._any_shape = shapes is None
        if shapes is None:
            return self._stock("nt")
        return self._lacking([Gemm(shape) for shape in shapes[:MOST_PLANNED_AHEAD]])

    def unbuilt(self, gemms: Sequence[Gemm]) -> Callable[[], None] | None:
        kernels = self._lacking(gemms[:MOST_PLANNED_AHEAD])
        return partial(self.gpu.load, kernels) if kernels else None

    def _stock(self, layout: Layout) -> list[Kernel]:
        variants = self.chooser.stock(layout)
        return [*(each.kernel for each in variants), *map(reduce_kernel, variants)]

    def _lacking(self, gemms: Sequence[Gemm]) -> list[Kernel]:
        """The first of the kernels that these products need and the cache does not hold."""

        def lacking() -> Iterator[Kernel]:
            seen = set(self._built)
            for kernel in (each for gemm in gemms for each in self._needed(gemm)):
                if kernel not in seen:
                    seen.add(kernel)
                    if locate(kernel, self.gpu.arch).cubin.exists():
                        self._built.add(kernel)
                    else:
                        yield kernel

        compilers = min(usable_cores(), MAX_COMPILERS)
        return list(islice(lacking(), BUILDS_A_COMPILER * compilers))

    def _needed(self, gemm: Gemm) -> list[Kernel]:
        if refusal(gemm, self.setup.backend, self.dtype, self.can, self.gpu.arena_limit_bytes):
            return []
        if gemm.stock_only and self._any_shape:  # the next trials will need the others
            return self._stock(gemm.layout)
        return [kernel for plan in self.choose(gemm) for kernel in plan.kernels]

    def plan(self, operands: "OperandSets") -> tuple[str, "Bind"]:
        gemm, plans = operands.gemm, self.choose(operands.gemm)
        if not plans:
            raise DeviceError(FaultKind.INFEASIBLE, f"our {self.family} kernels have failed")
        self.gpu.load(kernel for plan in plans for kernel in plan.kernels)
        if len(plans) > 1 and gemm not in self._winners:
            self._winners[gemm] = plans[fastest(operands, [self.bind(x, gemm) for x in plans])]
        plan = self._winners[gemm] if len(plans) > 1 else plans[0]
        return plan.name, self.bind(plan, gemm)

    def bind(self, plan: Plan, gemm: Gemm) -> "Bind":
        from fleetsearch_kernels.gemm.launch import Launcher

        gpu, room = self.gpu, self.gpu.workspace
        launcher = Launcher(gpu.function, gpu.sm_count, room.address, room.size_bytes)
        return partial(launcher.bind, plan, layout=gemm.layout, groups=gemm.groups)

    @classmethod
    def classify(cls, error: Exception) -> Fault:
        if isinstance(error, Unsupported):
            return Fault(FaultKind.INFEASIBLE, str(error))
        return super().classify(error)

    def _dtypes(self, family: str | None = None) -> tuple[str, ...]:
        """The types that this family, or any family, can multiply on the device."""
        able = {dtype: catalog.families(dtype, self.gpu.capability) for dtype in DTYPES}
        return tuple(dtype for dtype, own in able.items() if (family in own if family else own))

    def _refusal(self) -> str:
        if self._families:
            problem = f"the {self.family} kernel cannot multiply {self.dtype} on {self.gpu.name}"
            return f"{problem}: use --kernel {' or '.join(self._families)}"
        problem = f"the numba backend cannot multiply {self.dtype} on {self.gpu.name}"
        return f"{problem}: use --dtype {' or '.join(self._dtypes())}, or try --backend cublas"

    def _notes(self) -> list[str]:
        notes = []
        if self.family != self._families[0]:
            notes.append(f"The {self.family} kernel is forced; {self._families[0]} is faster here.")
        if faster := self._faster_instructions():
            notes.append(
                f"GPUs of this generation have {faster}, which the numba kernels do not use: "
                f"for its full {self.dtype} rate, use --backend cublas."
            )
        return notes

    def _faster_instructions(self) -> str | None:
        major = self.gpu.capability[0]
        if major in DATA_CENTRE_BLACKWELL and self.dtype not in ("fp32", "fp64"):
            return "tcgen05 instructions"
        if major == DESKTOP_BLACKWELL and self.dtype == "fp8":
            return "block-scaled fp8 instructions"
        if major == VOLTA_AND_TURING and self.dtype == "fp16":
            return "early tensor cores"
        return None


class ForcedPlanBackend(NumbaBackend):
    """A numba backend that runs one plan whatever the shape, for tuning and for tests."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(Setup("numba", plan.variant.dtype, plan.variant.family), 0)
        self.forced = plan

    def choose(self, gemm: Gemm) -> Sequence[Plan]:
        return [self.forced]
