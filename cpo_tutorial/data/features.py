"""A frozen network's features. Each image's are computed once, and kept on disk.

A network has a folder of files, each with the features of some images and those images' keys.
"""

import json
from contextlib import suppress
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from cpo_tutorial._support.devices import autocast, cpu_has_bfloat16, inference_type, on_device
from cpo_tutorial._support.errors import notice
from cpo_tutorial._support.files import cache_folder, digest, tensor_digest, write_files
from cpo_tutorial._support.progress import progress_bar
from cpo_tutorial.data.images import ImageFiles

# Raise this when a change to the code alters what is cached.
CACHE_VERSION = 3
BATCH, IMAGES_IN_A_FILE = 32, 1024


def cached_features(
    images: Tensor | ImageFiles,
    network: nn.Module,
    device: torch.device,
    progress: bool,
    precision: str = "auto",
) -> Tensor:
    """A frozen network's features ``(n, width)``, from the cache as far as they are there.

    The keys cover each file and how it is read, the precision, and the network's layers, input
    size, normalisation and weights.
    """
    dtype = inference_type(precision, device)
    reading = [getattr(network, name, None) for name in ("image_size", "output")]
    weights = tensor_digest(*network.parameters(), *network.buffers())
    network_key = digest(CACHE_VERSION, repr(network), reading, weights, str(dtype))
    folder = cache_folder() / "features" / network_key
    keys = images.keys() if isinstance(images, ImageFiles) else [*map(tensor_digest, images)]
    found = _read(folder, set(keys))
    missing = list({key: row for row, key in enumerate(keys) if key not in found}.values())
    slow = len(missing) >= IMAGES_IN_A_FILE and device.type == "cpu" and precision == "auto"
    if slow and cpu_has_bfloat16():
        notice("This processor has bfloat16, so --precision bfloat16 should be faster.")

    def compute(rows: Tensor) -> Tensor:
        with torch.no_grad(), autocast(dtype, device):
            features = network(images[rows].to(device))
        bar.update(len(rows))
        return features.float().cpu()

    on_device(network, device)
    show = progress and bool(missing)
    with progress_bar(None, "features", show, total=len(missing), unit="image") as bar:
        for start in range(0, len(missing), IMAGES_IN_A_FILE):
            rows = missing[start : start + IMAGES_IN_A_FILE]
            features = torch.cat([*map(compute, torch.tensor(rows).split(BATCH))]).contiguous()
            own = [keys[row] for row in rows]
            content = save({"features": features}, {"keys": json.dumps(own)})
            write_files({folder / f"{digest(own)}.safetensors": content})
            found |= zip(own, features, strict=True)
    return torch.stack([found[key] for key in keys])


def _read(folder: Path, wanted: set[str]) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for path in sorted(folder.glob("*.safetensors")):
        # What a damaged file held is computed again.
        with suppress(SafetensorError, FileNotFoundError), safe_open(path, "pt") as file:
            keys = json.loads(file.metadata()["keys"])
            if not wanted.isdisjoint(keys):
                found |= zip(keys, file.get_tensor("features"), strict=True)
    return found
