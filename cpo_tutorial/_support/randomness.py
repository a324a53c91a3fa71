"""Seeded random streams that do not disturb one another, or torch's global one."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from cpo_tutorial._support.devices import send


def stream(seed: int, purpose: str) -> torch.Generator:
    """A generator for one purpose, such as ``"noise"`` or ``"batches"``.

    CPO draws samples and BCE does not. With a stream for each purpose, the two still get
    the same noise, the same initial weights and the same batches from one seed.
    """
    return torch.Generator().manual_seed(zlib.crc32(f"{purpose} {seed}".encode()))


def uniform(shape: Sequence[int], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Uniform numbers in [0, 1) on the device of ``like``, wherever the generator lives."""
    source = like.device if generator is None else generator.device
    return send(torch.rand(shape, generator=generator, device=source), like.device)


def normal(shape: Sequence[int], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Standard normal numbers on the device of ``like``, wherever the generator lives."""
    if generator is not None and generator.device.type == "cpu" and like.is_cuda:
        # ProbCBM draws millions a step, which would take the host longer than the step.
        seed = int(torch.randint(2**62, (), generator=generator))
        generator = torch.Generator(like.device).manual_seed(seed)
    source = like.device if generator is None else generator.device
    return send(torch.randn(shape, generator=generator, device=source), like.device)


@contextmanager
def seeded(seed: int, purpose: str) -> Iterator[None]:
    """Seed torch's global generator inside the block, for code that takes no other."""
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(stream(seed, purpose).initial_seed())
        yield


def global_generators(device: torch.device) -> dict[str, torch.Generator]:
    """Those that dropout draws from."""
    generators = {"cpu": torch.default_generator}
    if device.type == "cuda":
        generators["cuda"] = torch.cuda.default_generators[device.index or 0]
    if device.type == "mps":
        generators["mps"] = torch.mps._get_default_mps_generator()
    return generators
