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

from cpo_tutorial._support.devices import autocast, inference_type, is_cpu_with_bfloat16, on_device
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
    if getattr(network, "bfloat16_on_cpu", False) and is_cpu_with_bfloat16(device):
        precision = "bfloat16"
    dtype = inference_type(precision, device)
    reading = [getattr(network, name, None) for name in ("image_size", "output")]
    weights = tensor_digest(*network.parameters(), *network.buffers())
    network_key = digest(CACHE_VERSION, repr(network), reading, weights, str(dtype))
    folder = cache_folder() / "features" / network_key
    keys = images.keys() if isinstance(images, ImageFiles) else [*map(tensor_digest, images)]
    found = Gathered(keys)
    _read(folder, found)

    def compute(rows: Tensor) -> Tensor:
        with torch.no_grad(), autocast(dtype, device):
            features = network(images[rows].to(device))
        bar.update(len(rows))
        return features.float().cpu()

    on_device(network, device)
    missing = [rows[0] for rows in found.waiting.values()]
    show = progress and bool(missing)
    with progress_bar(None, "features", show, total=len(missing), unit="image") as bar:
        for start in range(0, len(missing), IMAGES_IN_A_FILE):
            rows = missing[start : start + IMAGES_IN_A_FILE]
            features = torch.cat([*map(compute, torch.tensor(rows).split(BATCH))]).contiguous()
            own = [keys[row] for row in rows]
            content = save({"features": features}, {"keys": json.dumps(own)})
            write_files({folder / f"{digest(own)}.safetensors": content})
            found.add(own, features)
    return found.features


class Gathered:
    """Features copied into their rows as they come, so that large maps are held only once."""

    def __init__(self, keys: list[str]) -> None:
        self.count, self.features = len(keys), torch.empty(0)
        self.waiting: dict[str, list[int]] = {}
        for row, key in enumerate(keys):
            self.waiting.setdefault(key, []).append(row)

    def add(self, keys: list[str], features: Tensor) -> None:
        if not len(self.features):
            self.features = torch.empty(self.count, *features.shape[1:])
        for key, each in zip(keys, features, strict=True):
            for row in self.waiting.pop(key, ()):
                self.features[row] = each


def _read(folder: Path, found: Gathered) -> None:
    for path in sorted(folder.glob("*.safetensors")):
        # What a damaged file held is computed again.
        with suppress(SafetensorError, FileNotFoundError), safe_open(path, "pt") as file:
            keys = json.loads(file.metadata()["keys"])
            if not found.waiting.keys().isdisjoint(keys):
                found.add(keys, file.get_tensor("features"))
