"""Where the work runs, and in which precision."""

import re
import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from ..errors import SettingsError, require

if TYPE_CHECKING:
    import numpy as np
    import torch

Precision = Literal["auto", "fp32"]

MAX_PINNED_BYTES = 2**27  # torch never frees pinned memory


@dataclass(frozen=True)
class Device:
    target: "torch.device"
    half: Literal["bf16", "fp16"] | None = None
    """The 16-bit type that the hardware has, unless the work is to run in fp32."""

    def __str__(self) -> str:
        return f"{self.target} ({self.half or 'fp32'})"

    @property
    def dtype(self) -> "torch.dtype":
        import torch

        return {"bf16": torch.bfloat16, "fp16": torch.float16, None: torch.float32}[self.half]

    @property
    def graph_target(self) -> "torch.device":
        """Where GNNs run. MPS lacks their sparse matrices."""
        import torch

        return torch.device("cpu") if self.target.type == "mps" else self.target


def fits_on_gpu(target: "torch.device", size_bytes: int) -> bool:
    """Whether a table may stay on the GPU, and still leave most of its memory for the work."""
    import torch

    if target.type != "cuda":
        return False
    return bool(3 * size_bytes <= torch.cuda.get_device_properties(target).total_memory)


def device_type(target: "torch.device") -> Literal["cpu", "cuda"]:
    """Any accelerator gets CUDA's batch sizes."""
    return "cpu" if target.type == "cpu" else "cuda"


def to_device(array: "np.ndarray[Any, Any]", target: "torch.device") -> "torch.Tensor":
    """Copy without blocking. A plain copy would wait for all the work queued on the GPU."""
    import torch

    tensor = torch.from_numpy(array)
    if target.type == "cuda" and array.nbytes <= MAX_PINNED_BYTES:
        tensor = tensor.pin_memory()
    return tensor.to(target, non_blocking=True)


@dataclass(frozen=True)
class ComputeSettings:
    """The `compute` section of a dataset file."""

    device: str = "auto"
    """`cpu`, `cuda`, `cuda:N`, `mps`, or `auto`: CUDA when present."""
    precision: Precision = "auto"
    """`fp32`, or `auto`: bf16 or fp16 where the hardware has it."""
    processes: int = 1
    """How many finetune and embed on each host; on GPUs, each takes one."""
    hosts: int = 1
    """How many hosts `launcher` starts the command on."""
    launcher: str | None = None
    """Words that go before the command, such as `srun --nodes=2 --ntasks-per-node=1`."""
    address: str | None = None
    """This machine's, as the other hosts reach it; by default its name."""

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device) is not None,
            f"device must be auto, cpu, cuda, cuda:N or mps, not {self.device!r}",
        )
        require(self.precision in ("auto", "fp32"), "precision must be auto or fp32")
        require(min(self.processes, self.hosts) >= 1, "processes and hosts must be 1 or more")
        words = shlex.split(self.launcher or "")
        require(self.hosts == 1 or bool(words), "several hosts need a launcher, such as srun")
        require(
            self.processes == 1 or ":" not in self.device,
            f"several processes cannot share {self.device}: set device to cuda, and choose the "
            "cards with CUDA_VISIBLE_DEVICES",
        )

    @property
    def is_distributed(self) -> bool:
        return self.processes > 1 or bool(self.launcher)

    def resolve_here(self) -> Device:
        """The launching process's device. With a launcher, only the other hosts need GPUs."""
        elsewhere = self.launcher and self.device == "cuda"
        return (replace(self, device="auto") if elsewhere else self).resolve()

    def resolve(self) -> Device:
        import torch  # reading settings must not cost the import

        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        best = "cuda" if gpus else "cpu"
        target = torch.device(best if self.device == "auto" else self.device)
        if target.type == "cuda" and (target.index or 0) >= gpus:
            raise SettingsError(
                f"compute.device is {self.device}, but torch {torch.__version__} finds "
                f"{gpus or 'no'} GPU{'' if gpus < 2 else 's'} here. Set it to auto or cpu."
            )
        require(
            target.type != "mps" or torch.backends.mps.is_available(),
            "compute.device is mps, but torch finds no Apple GPU here. Set it to auto or cpu.",
        )
        if target.type == "cuda":
            _require_kernels(target)
        return Device(target, _native_half(target) if self.precision == "auto" else None)


def _native_half(target: "torch.device") -> Literal["bf16", "fp16"] | None:
    """An emulated type is far slower than fp32."""
    import torch

    if target.type == "cuda":
        major, _ = torch.cuda.get_device_capability(target)
        return "bf16" if major >= 8 else "fp16" if major == 7 else None
    capabilities = torch.cpu.get_capabilities() if target.type == "cpu" else {}
    return "bf16" if any(capabilities.get(flag) for flag in ("avx512_bf16", "amx_bf16")) else None


def _require_kernels(target: "torch.device") -> None:
    """torch finds a GPU that is too old for its build, and fails only at the first kernel."""
    import torch

    built = re.findall(r"(?:sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    oldest = min(((int(major), int(minor)) for major, minor in built), default=(0, 0))
    require(
        torch.cuda.get_device_capability(target) >= oldest,
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(target)}. "
        "Install torch's wheel for CUDA 12.6 (cu126), which supports older GPUs, or set "
        "compute.device to cpu.",
    )
