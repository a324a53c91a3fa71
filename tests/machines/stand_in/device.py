"""What any GPU does: it holds tensors of its own, and will not mix them with the host's.

A tensor is on the stand-in if its storage is marked, so that views and parameters follow it.
"""

import os
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch._dynamo  # The optimisers import it on first use, and it would probe the GPU.
from torch import Tensor
from torch.overrides import TorchFunctionMode

HostGenerator = torch.Generator

MOVES = {"to", "cpu", "cuda", "type_as"}
#: These read no more than another tensor's shape or kind.
SHAPED_LIKE = {"expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}
#: Elsewhere a host tensor with no dimensions passes for a number.
NO_HOST_SCALARS = {"cat", "stack", "equal"}
RANDOM = {"rand", "randn", "randint", "randperm", "rand_like", "randn_like", "randint_like"}
RANDOM |= {"normal", "bernoulli", "multinomial", "dropout", "dropout2d", "gumbel_softmax"}
RANDOM |= {"uniform_", "normal_", "bernoulli_", "random_", "exponential_"}


class Refused(RuntimeError):
    """The real device would raise an error here, or give a wrong answer."""


class AnyGenerator(type(HostGenerator)):
    def __instancecheck__(cls, value):
        return isinstance(value, HostGenerator)


class Generator(HostGenerator, metaclass=AnyGenerator):
    """A host generator that may claim to be a GPU's, and then draws other numbers."""

    def __new__(cls, device="cpu"):
        if torch.device(device).type == "cpu":
            return HostGenerator()
        generator = super().__new__(cls)
        generator.claimed = torch.device(device)
        return generator

    @property
    def device(self):
        return self.claimed

    def manual_seed(self, seed):
        return super().manual_seed(seed ^ 0x5EED)


def tensors_in(value):
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for each in value for tensor in tensors_in(each)]
    return []


class StandIn(TorchFunctionMode):
    """Inside the block, torch has one GPU of the type ``kind``, and the package chooses it."""

    kind: str

    def __init__(self):
        super().__init__()
        self.device = torch.device(self.kind, 0)
        self.generator = Generator(self.device).manual_seed(0)
        self.operations = 0

    def disguises(self):
        """The patches that make torch report this device."""
        raise NotImplementedError

    def compute(self, name, function, args, kwargs):
        """Carry out an operation on the device."""
        return function(*args, **kwargs)

    def host_waits(self, name):
        """Called when the host could not go on until the device had finished its work."""

    def __enter__(self):
        run = threading.Thread.run

        def run_in_mode(thread):  # A mode belongs to one thread, and a GPU to all.
            TorchFunctionMode.__enter__(self)
            run(thread)

        self.patches = ExitStack()
        for each in (
            patch.dict(os.environ, CPO_DEVICE=""),
            patch("torch.Generator", Generator),
            patch("threading.Thread.run", run_in_mode),
            patch("torch.accelerator.current_accelerator", lambda check_available=False: None),
            patch("torch._C._group_tensors_by_device_and_dtype", self._grouping()),
            *self.disguises(),
        ):
            self.patches.enter_context(each)
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.patches.close()

    def holds(self, tensor):
        return getattr(tensor.untyped_storage(), "stand_in", None) is self

    def claim(self, result, host=()):
        """Put a result on the device, but for any part that is a view of a ``host`` tensor."""
        for tensor in tensors_in(result):
            storage = tensor.untyped_storage()
            if not any(storage is each.untyped_storage() for each in host):
                storage.stand_in = self
        return result

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(function, args[0])
        if name in MOVES:
            return self._move(name, args[0], args[1:], kwargs)
        if name == "pin_memory":
            return self._pin(args[0])
        if function is torch.autograd.grad:
            found = function(*args, **kwargs)
            self.claim(
                [g for g, x in zip(found, tensors_in(args[1]), strict=True) if self.holds(x)]
            )
            return found
        if name in ("device", "_parse_to", "__set__", "untyped_storage") or name in SHAPED_LIKE:
            return function(*args, **kwargs)

        target = kwargs.get("device")
        target = None if target is None else torch.device(target).type
        if kwargs.pop("pin_memory", False) and target == self.kind:
            raise Refused("Only a tensor on the host can be pinned.")
        if target == self.kind:
            kwargs["device"] = "cpu"
        if name in ("tensor", "as_tensor", "asarray"):
            return self._from_data(function, args, kwargs, target)

        tensors = tensors_in([args, list(kwargs.values())])
        host = [tensor for tensor in tensors if not self.holds(tensor)]
        if name in ("copy_", "__getitem__", "__setitem__"):
            self._check_access(name, args)
            on_device = self.holds(args[0])
        elif name.startswith("new_") or target is not None:
            on_device = target == self.kind if target else self.holds(args[0])
        elif on_device := len(host) < len(tensors):
            self._check_mixture(name, args, host)

        generator = kwargs.get("generator")
        if generator is not None and (generator.device.type == self.kind) != on_device:
            wanted = self.kind if on_device else "cpu"
            raise Refused(f"{name} needs a generator on {wanted}, not on {generator.device}.")
        if not on_device:
            return function(*args, **kwargs)
        if name in ("numpy", "__array__") and not kwargs.get("force"):
            raise Refused(f"A tensor on {self.device} cannot become an array. Use .cpu() first.")
        self.operations += 1
        if name in RANDOM and generator is None:
            with self._own_draws():
                return self.claim(self.compute(name, function, args, kwargs), host)
        return self.claim(self.compute(name, function, args, kwargs), host)

    def _attribute(self, getter, tensor):
        name = getattr(getter.__self__, "__name__", "")
        if not self.holds(tensor):
            return getter(tensor)
        claims = {"device": self.device, f"is_{self.kind}": True, "is_cpu": False}
        # Gradients are made out of the mode's sight, so they are claimed when they are read.
        return claims[name] if name in claims else self.claim(getter(tensor))

    def _move(self, name, tensor, args, kwargs):
        copy, layout = kwargs.pop("copy", False), kwargs.pop("memory_format", None)
        if name in ("cpu", "cuda"):
            device, dtype, queued = torch.device(name), None, kwargs.get("non_blocking")
        else:
            device, dtype, queued, _ = torch._C._nn._parse_to(*args, **kwargs)
            if args and isinstance(args[0], Tensor) and self.holds(args[0]):
                device = self.device
        here = self.holds(tensor)
        there = here if device is None else device.type == self.kind
        if here != there and not queued:
            self.host_waits("a copy between the host and the device")
        options = {"dtype": dtype, "copy": copy or here != there}
        options |= {"device": None if there else device, "memory_format": layout}
        if not there:
            return tensor.to(**options)
        return self.claim(self.compute("to", Tensor.to, (tensor,), options))

    def _pin(self, tensor):
        if self.holds(tensor):
            raise Refused("Only a tensor on the host can be pinned.")
        if any(n > 1 and step == 0 for n, step in zip(tensor.shape, tensor.stride(), strict=True)):
            raise Refused("An expanded tensor cannot be pinned: its elements share memory.")
        return tensor.clone()

    def _from_data(self, function, args, kwargs, target):
        here = isinstance(args[0], Tensor) and self.holds(args[0])
        there = here if target is None else target == self.kind
        result = function(*args, **kwargs)
        if here != there:
            self.host_waits("a copy between the host and the device")
            asked_for_a_leaf = result.requires_grad and kwargs.get("requires_grad")
            result = (
                result.detach().clone().requires_grad_() if asked_for_a_leaf else result.clone()
            )
        return self.claim(self.compute("to", Tensor.to, (result,), {})) if there else result

    def _check_mixture(self, name, args, host):
        writes = name.endswith("_") and not name.endswith("__")
        for tensor in host:
            if tensor.ndim or name in NO_HOST_SCALARS or (writes and tensor is args[0]):
                raise Refused(f"{name} got tensors on two devices, {self.device} and cpu.")

    def _check_access(self, name, args):
        """A copy may cross between devices, and the host's indices serve on both."""
        if name == "copy_":
            return
        indices = [i for i in tensors_in(args[1]) if i.ndim or i.dtype == torch.bool]
        if not self.holds(args[0]) and any(map(self.holds, indices)):
            raise Refused(f"A tensor on the cpu got indices on {self.device}.")
        for value in tensors_in(args[2:]) if indices else ():
            if value.ndim and self.holds(value) != self.holds(args[0]):
                raise Refused(f"{name} got tensors on two devices, {self.device} and cpu.")
        if self.holds(args[0]) and any(i.dtype == torch.bool for i in indices):
            self.host_waits("indexing by a mask")

    @contextmanager
    def _own_draws(self):
        host_state = torch.default_generator.get_state()
        torch.default_generator.set_state(self.generator.get_state())
        try:
            yield
        finally:
            self.generator.set_state(torch.default_generator.get_state())
            torch.default_generator.set_state(host_state)

    def _grouping(self):
        """The optimisers sort tensors by device in C++, which sees through the stand-in."""
        group = torch._C._group_tensors_by_device_and_dtype

        def grouped(lists, with_indices):
            return {
                (found[0][0][0].device, dtype): found
                for (_, dtype), found in group(lists, with_indices).items()
            }

        return grouped
