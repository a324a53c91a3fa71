"""Apple's GPU under a torch before 2.14, with the gaps and faults that it had."""

from unittest.mock import patch

import torch
from torch.torch_version import TorchVersion

from stand_in.device import Refused, StandIn, tensors_in


class OldMac(StandIn):
    kind = "mps"

    def disguises(self):
        return [
            patch("torch.__version__", TorchVersion("2.4.0")),
            patch("torch.cuda.is_available", lambda: False),
            patch("torch.cuda.device_count", lambda: 0),
            patch("torch.backends.mps.is_available", lambda: True),
            patch("torch.mps._get_default_mps_generator", lambda: self.generator),
            patch("torch.mps.manual_seed", self.generator.manual_seed),
        ]

    def compute(self, name, function, args, kwargs):
        if name == "interpolate" and kwargs.get("antialias"):
            raise Refused("MPS has no antialiased resizing.")
        if name == "grid_sample" and kwargs.get("padding_mode") == "border":
            raise Refused("MPS has no border padding.")
        if name == "_amp_foreach_non_finite_check_and_unscale_":
            raise Refused("MPS has no gradient scaler.")
        result = function(*args, **kwargs)
        if any(each.dtype == torch.float64 for each in tensors_in(result)):
            raise Refused(f"MPS has no float64, which {name} would give.")
        if name == "cdist" and result.requires_grad:
            raise Refused("MPS has no backward pass for cdist.")
        if name == "batch_norm" and kwargs.get("training") and is_channels_last(args[0]):
            raise Refused("On MPS, BatchNorm trains wrongly on channels_last input.")
        return result


def is_channels_last(tensor):
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)
