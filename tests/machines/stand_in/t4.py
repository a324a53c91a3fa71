"""Colab's free GPU: CUDA, with float16 and no bfloat16."""

from unittest.mock import patch

import torch
from torch import Tensor

from stand_in.device import Refused, StandIn, tensors_in

# CUDA's autocast, from torch's ATen/autocast_mode.h, by the names that Python calls.
IN_HALF = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "linear", "einsum", "prelu"}
IN_HALF |= {"matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "addmm", "baddbmm"}
IN_HALF |= {"scaled_dot_product_attention"}
IN_FLOAT = {"exp", "expm1", "log", "log1p", "log2", "log10", "pow", "__pow__", "__rpow__"}
IN_FLOAT |= {"reciprocal", "__rdiv__", "__rtruediv__", "rsqrt", "softplus", "softmax", "square"}
IN_FLOAT |= {"log_softmax", "logsumexp", "sum", "prod", "cumsum", "cumprod", "norm", "normalize"}
IN_FLOAT |= {"linalg_vector_norm", "layer_norm", "group_norm", "cdist", "cosine_similarity"}
IN_FLOAT |= {"cross_entropy", "nll_loss", "binary_cross_entropy_with_logits", "kl_div"}
IN_FLOAT |= {"l1_loss", "mse_loss", "interpolate"}
IN_WIDEST = {"addcdiv", "addcmul", "atan2", "dot", "grid_sample", "tensordot", "scatter_add"}
HALVES = (torch.float16, torch.bfloat16)

READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose"}
READS |= {"nonzero", "unique", "masked_select", "bincount"}


def cast(value, dtype):
    if isinstance(value, Tensor) and value.dtype in (*HALVES, torch.float32):
        return value.to(dtype)
    if type(value) in (list, tuple):
        return type(value)(cast(each, dtype) for each in value)
    if isinstance(value, dict):
        return {key: cast(each, dtype) for key, each in value.items()}
    return value


class T4(StandIn):
    kind = "cuda"
    sync_debug_mode = "default"
    free_bytes = 15 * 2**30

    def disguises(self):
        generator = self.generator
        answers = {
            "is_available": lambda: True,
            "device_count": lambda: 1,
            "current_device": lambda: 0,
            "get_device_name": lambda device=None: "Tesla T4 (stand-in)",
            "get_device_capability": lambda device=None: (7, 5),
            "is_bf16_supported": lambda including_emulation=True: including_emulation,
            "mem_get_info": lambda device=None: (self.free_bytes, self.free_bytes),
            "memory_reserved": lambda device=None: 0,
            "memory_allocated": lambda device=None: 0,
            "is_current_stream_capturing": lambda: False,
            "synchronize": lambda device=None: self.host_waits("synchronize"),
            "set_sync_debug_mode": lambda mode: setattr(self, "sync_debug_mode", mode),
            "default_generators": (generator,),
            "manual_seed": generator.manual_seed,
            "manual_seed_all": generator.manual_seed,
            "get_rng_state": lambda device=None: generator.get_state(),
            "set_rng_state": lambda state, device=None: generator.set_state(state),
        }
        return [patch.multiple(torch.cuda, **answers)]

    def host_waits(self, name):
        if self.sync_debug_mode == "error":
            raise Refused(f"The host would wait for the GPU: {name}.")

    def compute(self, name, function, args, kwargs):
        if name in READS:
            self.host_waits(name)
        if torch.is_autocast_enabled("cuda"):
            if name == "binary_cross_entropy":
                raise Refused("binary_cross_entropy is unsafe under autocast.")
            if name in IN_HALF:
                args, kwargs = cast((args, kwargs), torch.get_autocast_dtype("cuda"))
            elif name in IN_FLOAT or (
                name in IN_WIDEST and any(each.dtype == torch.float32 for each in tensors_in(args))
            ):
                args, kwargs = cast((args, kwargs), torch.float32)
        if name in IN_HALF:
            types = {each.dtype for each in tensors_in([args, list(kwargs.values())])}
            if len(types) == 1 and (half := types.pop()) in HALVES:
                # Most CPUs are very slow at these in half precision. A GPU too sums in float32,
                # and the casts round the gradients on the way back.
                args, kwargs = cast((args, kwargs), torch.float32)
                return function(*args, **kwargs).to(half)
        return function(*args, **kwargs)
