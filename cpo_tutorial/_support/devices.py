"""Where a model runs, in what precision, and how tensors get there without a wait."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn

from cpo_tutorial._support.errors import InputError, check_name

DEVICES = ("cpu", "cuda", "mps")
PRECISIONS = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}

Precision = Literal["auto", "float32", "float16", "bfloat16"]
Module = TypeVar("Module", bound=nn.Module)


def best_device() -> torch.device:
    """``CPO_DEVICE`` if it is set. Otherwise CUDA, or else Apple's MPS, or else the CPU."""
    has = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    name = os.environ.get("CPO_DEVICE", "").strip().lower() or max(has, key=has.__getitem__)
    check_name("device", name, DEVICES)
    if not has[name]:
        raise InputError(
            f"The device {name!r} was asked for, and torch {torch.__version__} finds none. "
            "Install a build of torch for it, or leave out --device and CPO_DEVICE."
        )
    return torch.device(name)


def layout(device: torch.device) -> torch.memory_format:
    """Channels last is faster, but on MPS before torch 2.14 it breaks BatchNorm's gradient."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def on_device(module: Module, device: torch.device) -> Module:
    return module.to(device, memory_format=layout(device))  # type: ignore[call-overload]


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    """The type that training's convolutions and matrix products run in. Weights stay float32."""
    check_name("precision", precision, ("auto", *PRECISIONS))
    if precision != "auto":
        return PRECISIONS[precision]
    if device.type != "cuda":
        return torch.float32
    # torch.cuda.is_bf16_supported() also says yes to a T4, which only emulates it, slowly.
    native_bfloat16 = torch.cuda.get_device_capability(device) >= (8, 0)
    return torch.bfloat16 if native_bfloat16 else torch.float16


def inference_type(precision: str, device: torch.device) -> torch.dtype:
    """For predictions ``"auto"`` is float32, so that machines agree on them."""
    return compute_type("float32" if precision == "auto" else precision, device)


def autocast(dtype: torch.dtype, device: torch.device) -> AbstractContextManager[Any]:
    if dtype != torch.float32:
        return torch.autocast(device.type, dtype)
    return _without_tf32() if device.type == "cuda" else nullcontext()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """Unless told not to, cuDNN rounds float32 convolutions to 10 bits on newer GPUs."""
    cudnn: Any = torch.backends.cudnn
    off: bool | str
    try:
        switch = partial(setattr, cudnn, "allow_tf32")
        before, off = cudnn.allow_tf32, False
    except RuntimeError:  # A program that has set torch 2.9's switch may not read the older one.
        switch = partial(setattr, cudnn.conv, "fp32_precision")
        before, off = cudnn.conv.fp32_precision, "ieee"
    switch(off)
    try:
        yield
    finally:
        switch(before)


def is_cpu_with_bfloat16(device: torch.device) -> bool:
    """Whether bfloat16 is native there, and so faster than float32."""
    if device.type != "cpu":
        return False
    if not hasattr(torch.cpu, "get_capabilities"):  # In an older torch.
        return getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def has_room(device: torch.device, size: int) -> bool:
    """Whether to keep so many bytes on a GPU. Most of its free memory is left for training."""
    if device.type != "cuda":  # A CPU, or Apple's GPU, shares the host's memory.
        return False
    held_for_reuse = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return size <= (torch.cuda.mem_get_info(device)[0] + held_for_reuse) / 4


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy to a device. A plain ``.to`` would wait for a CUDA GPU to finish all its work."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        # Unlike Tensor.pin_memory, this also takes an expanded tensor.
        return torch.empty_like(tensor, pin_memory=True).copy_(tensor).to(device, non_blocking=True)
    return tensor.to(device)
