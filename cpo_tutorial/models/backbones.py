"""Backbones: uint8 images in, features out.

A model asks for ``"pooled"`` features ``(batch, width)``, for the last feature ``"map"``
``(batch, width, h, w)``, or for ImageNet ``"logits"``. A backbone with no classifier gives
pooled features for logits, and one with no map gives them as a 1 × 1 map.
"""

from copy import deepcopy
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cpo_tutorial._support.devices import is_cpu_with_bfloat16, layout, on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import digest, tensor_digest
from cpo_tutorial._support.own_code import OWN, Own, code_of
from cpo_tutorial.models.timm_networks import (
    check_resnet,
    create,
    local_folder,
    outline,
    size_option,
    weights_on_disk,
)

SMALL_CNN = "cnn"
FROZEN_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
#: For fine-tuning that does not start frozen, whose rates would ruin a transformer.
TUNED_BACKBONE = "resnet18.a1_in1k"
#: DINOv2's own 518 pixels would take a laptop over ten times as long.
DINO_SIZE = 168
OWN_SIZE = 224
GIVEN_FEATURES = "features"
POOLED = "pooled"
#: The output of a ResNet without its last stage.
TRUNK = "trunk"


class Backbone(nn.Module):
    width: int

    def measure(self, features: Any) -> None:
        """Take the training set's statistics, if this backbone standardises by them."""
        for layer in self.children():
            if isinstance(layer, Standardise):
                layer.measure(features[:])


class SmallCNN(Backbone):
    """Four convolutions, trained from scratch."""

    width = 64

    def __init__(self, image_size: int, output: str) -> None:
        super().__init__()
        self.image_size, self.output = image_size, output
        self.layers = nn.Sequential()
        for before, after in pairwise((3, 16, 32, 48, self.width)):
            self.layers.append(nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False))
            self.layers.extend([nn.BatchNorm2d(after), nn.ReLU(inplace=True)])

    def forward(self, images: Tensor) -> Tensor:
        feature_map = self.layers(unit_pixels(images, self.image_size) - 0.5)
        return feature_map if self.output == "map" else feature_map.mean((2, 3))


class TimmBackbone(Backbone):
    """Any timm model, with the normalisation that its weights expect."""

    bfloat16_on_cpu = False
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, image_size: int, output: str, pretrained: bool) -> None:
        super().__init__()
        if output == TRUNK:
            check_resnet(name)
        options = size_option(name, image_size) | ({} if output == "logits" else {"num_classes": 0})
        self.image_size, self.output = options.get("img_size", image_size), output
        self.network: Any = create(name, pretrained, **options)
        config: Any = self.network.pretrained_cfg
        for statistic in ("mean", "std"):
            values = torch.tensor(config[statistic]).view(-1, 1, 1)
            self.register_buffer(statistic, values, persistent=False)
        # timm has no one attribute that gives the width for every model and output.
        self.width = self._tried(name).shape[1]

    def _tried(self, name: str) -> Tensor:
        size, (channels, *_, own_size) = self.image_size, self.network.pretrained_cfg["input_size"]
        if channels != 3:
            raise InputError(f"{name} takes {channels} channels, and images are read as RGB.")
        try:
            with torch.no_grad():
                features = self.eval()(torch.zeros(1, 3, size, size, dtype=torch.uint8))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} cannot take {size} px ({error}). Its own image_size is {own_size}."
            ) from error
        self.train()
        if self.output == POOLED and features.ndim != 2:
            raise InputError(f"{name} gives no single vector for an image. Choose another.")
        return features

    def use_bfloat16_on_cpu(self) -> None:
        """From now on it computes in that type, whenever it runs on a processor that has it."""
        self.bfloat16_on_cpu = True
        if self.image_size <= 224:  # With so few patches, fused attention is a tenth slower there.
            for layer in self.network.modules():
                if hasattr(layer, "fused_attn"):
                    layer.fused_attn = False

    def forward(self, images: Tensor) -> Tensor:
        pixels = (unit_pixels(images, self.image_size) - self.mean) / self.std
        # An exported model keeps to float32, which every runtime has.
        may_round = self.bfloat16_on_cpu and not torch.compiler.is_compiling()
        if may_round and is_cpu_with_bfloat16(pixels.device):
            with torch.autocast("cpu", torch.bfloat16):
                return self._features(pixels).float()
        return self._features(pixels)

    def _features(self, pixels: Tensor) -> Tensor:
        if self.output == TRUNK:
            options = {"stop_early": True, "intermediates_only": True}
            return self.network.forward_intermediates(pixels, [-2], **options)[0]
        if self.output != "map":
            return self.network(pixels)
        features = self.network.forward_features(pixels)
        if features.ndim == 4 and features.shape[1] == self.network.num_features:
            return features
        return self.network.forward_head(features)[:, :, None, None]


class OwnBackbone(Backbone):
    """A copy of a user's module, which takes pixels from 0 to 1 and gives features or a map."""

    def __init__(self, name: str, image_size: int, output: str) -> None:
        super().__init__()
        module = code_of(name, "Give the backbone, in Python: load_model(folder, backbone=module).")
        self.network, self.image_size, self.output = deepcopy(module), image_size, output
        ramp = torch.arange(3 * image_size**2).byte().view(1, 3, image_size, image_size)
        try:
            with torch.no_grad():
                probe = self.eval()(ramp)
        except Exception as error:
            raise InputError(
                f"Your backbone must take floats {tuple(ramp.shape)}, and give (1, width) or "
                f"(1, width, h, w). Mend it, or set image_size. It failed with: {error}"
            ) from error
        # Buffers are in the feature cache's key, so an edit to the module's code is noticed.
        self.register_buffer("probe", probe, persistent=False)
        self.width = probe.shape[1]
        self.train()

    def check_channels(self) -> None:
        """A square image gives a square map, so the side that is repeated is not the width."""
        if len(shape := self.get_buffer("probe").shape) != 4:
            return
        _, first, second, third = shape
        says_so = "NHWC" in str(getattr(self.network, "output_fmt", ""))
        if third > 1 and (first == second != third or says_so):
            raise InputError(
                f"Your backbone gives {tuple(shape)}, with its channels last. End it with "
                ".permute(0, 3, 1, 2), or have it pool its map."
            )

    def forward(self, images: Tensor) -> Tensor:
        features = self.network(unit_pixels(images, self.image_size))
        feature_map = features[:, :, None, None] if features.ndim == 2 else features
        return feature_map if self.output == "map" else feature_map.mean((2, 3))


class LastStage(Backbone):
    """A ResNet's last stage, which trains on the cached feature maps of the stages before it.

    Given images, it fetches those stages, which are therefore not saved with it.
    """

    def __init__(self, name: str, image_size: int, output: str, pretrained: bool) -> None:
        super().__init__()
        self.name, self.image_size, self.output = name, image_size, output
        check_resnet(name)
        whole = TimmBackbone(name, image_size, output, pretrained)
        self.stage, self.width = whole.network.layer4, whole.width
        self.head = nn.Sequential(whole.network.global_pool, whole.network.fc)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype == torch.uint8:
            trunk = frozen_network(self.name, self.image_size, TRUNK)
            inputs = on_device(trunk, inputs.device)(inputs)
        feature_map = self.stage(inputs.contiguous(memory_format=layout(inputs.device)))
        return feature_map if self.output == "map" else self.head(feature_map)


class HiddenLayer(Backbone):
    """One hidden layer on a frozen network's features, which stands in for fine-tuning.

    It trains on cached features. Given images, it fetches the frozen network, which is
    therefore not saved with it.
    """

    width = 512

    def __init__(self, spec: Any, output: str) -> None:
        super().__init__()
        self.name, self.image_size, self.output = spec.backbone, spec.image_size, output
        self.bfloat16_features = spec.bfloat16_features
        self.scaling = Standardise(spec.feature_width) if spec.standardise else nn.Identity()
        self.hidden = nn.Linear(spec.feature_width, self.width)
        self.before, self.after = nn.Dropout(spec.feature_dropout), nn.Dropout(spec.dropout)

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 4 and self.name not in (GIVEN_FEATURES, SMALL_CNN):
            inputs = self.features(inputs)
        if inputs.shape[1:] != (self.hidden.in_features,):
            raise InputError(
                f"This model takes features of shape (batch, {self.hidden.in_features}), "
                f"but got {tuple(inputs.shape)}."
            )
        features = self.after(self.hidden(self.before(self.scaling(inputs.float()))).relu())
        return features[:, :, None, None] if self.output == "map" else features

    def features(self, images: Tensor) -> Tensor:
        network = frozen_network(self.name, self.image_size, POOLED, self.bfloat16_features)
        return on_device(network, images.device)(images)


class Thawed(HiddenLayer):
    """The same layers on a network that now trains too, so a frozen model's weights fit it."""

    def __init__(self, spec: Any, output: str, network: Backbone) -> None:
        super().__init__(spec, output)
        self.network = network.eval()

    def features(self, images: Tensor) -> Tensor:
        return self.network(images)

    def train(self, mode: bool = True) -> "Thawed":
        super().train(mode)
        self.network.eval()  # Batch statistics of its own would change the features at once.
        return self

    def measure(self, features: Any) -> None:
        """Its statistics are the frozen model's."""


class Standardise(nn.Module):
    """Each feature less its mean, over its deviation, as they were in the first training set."""

    mean: Tensor
    scale: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.zeros(width))  # Zero until they are measured.

    def measure(self, features: Tensor) -> None:
        if self.scale.any():
            return
        deviation, mean = torch.std_mean(features.double(), 0, correction=0)
        varies = deviation > 1e-6 * mean.abs() + 1e-30  # By more than float32's rounding.
        self.mean.copy_(mean.float())
        # A feature that never varied has taught nothing, so it has no say when it does.
        self.scale.copy_((1 / deviation).where(varies, 0).float())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


def backbone_name(given: Any) -> Any:
    """The value of the setting ``backbone``. A module is titled by its layers and weights."""
    if isinstance(given, str) and (folder := local_folder(given)):
        return f"local-dir:{folder}"  # So that the saved model finds it from anywhere.
    if not callable(given):
        return given
    if not isinstance(given, nn.Module):
        raise InputError(f"A backbone must be a name or an nn.Module, not {given!r}.")
    kept = deepcopy(given).cpu().float()
    return Own.of(kept, title=digest(repr(kept), tensor_digest(*kept.state_dict().values())))


def build_backbone(spec: Any, output: str, pretrained: bool) -> Backbone:
    """The backbone that an ``Architecture`` names."""
    if spec.feature_width is None:
        return _network(spec, output, pretrained)
    if not spec.start_frozen:
        return HiddenLayer(spec, output)
    network = _network(spec, POOLED, pretrained)
    if spec.bfloat16_features and isinstance(network, TimmBackbone):
        network.use_bfloat16_on_cpu()
    return Thawed(spec, output, network)


def _network(spec: Any, output: str, pretrained: bool) -> Backbone:
    if spec.backbone == SMALL_CNN:
        return SmallCNN(spec.image_size, output)
    if spec.backbone.startswith(OWN):
        return OwnBackbone(spec.backbone, spec.image_size, output)
    if output == "logits" and not spec.keep_classifier:
        output = POOLED
    kind = LastStage if spec.last_stage else TimmBackbone
    return kind(spec.backbone, spec.image_size, output, pretrained)


@cache
def _frozen_timm(name: str, image_size: int, output: str, bfloat16: bool, _: str) -> Backbone:
    network = TimmBackbone(name, image_size, output, True)
    if bfloat16:
        network.use_bfloat16_on_cpu()
    return network


def frozen_network(
    name: str, image_size: int, output: str = POOLED, bfloat16: bool = False
) -> Backbone:
    """A pretrained network that never trains. Each of timm's is loaded once."""
    if name.startswith(OWN):
        return OwnBackbone(name, image_size, output).eval().requires_grad_(False)
    network = _frozen_timm(name, image_size, output, bfloat16, weights_on_disk(name))
    return network.eval().requires_grad_(False)


def try_backbone(name: str, image_size: int, pretrained: bool, cached_output: str | None) -> None:
    """Fail now, if at all, and not after the images have been decoded."""
    with torch.random.fork_rng(devices=[]):
        if name.startswith(OWN):
            OwnBackbone(name, image_size, "map").check_channels()
        elif name != SMALL_CNN and not cached_output:  # A frozen one is built before any work.
            TimmBackbone(name, image_size, POOLED, pretrained)


def unit_pixels(images: Tensor, size: int) -> Tensor:
    """uint8 images as floats from 0 to 1, ``size`` pixels square."""
    if images.dtype != torch.uint8 or images.ndim != 4 or images.shape[1] != 3:
        raise InputError(
            "Images must be uint8, from 0 to 255, with shape (batch, 3, height, width), "
            f"but got {images.dtype} with shape {tuple(images.shape)}."
        )
    pixels = images.contiguous(memory_format=layout(images.device)) / 255
    if pixels.shape[2:] == (size, size):
        return pixels
    if pixels.device.type == "mps":  # Older versions of torch cannot antialias there.
        return unit_pixels(images.cpu(), size).contiguous().to(images.device)
    return interpolate(pixels, (size, size), mode="bilinear", antialias=True)


def usual_size(name: str) -> int:
    if name.startswith(OWN):
        return OWN_SIZE
    config = outline(name).pretrained_cfg
    return DINO_SIZE if "dinov2" in config["architecture"] else config["input_size"][-1]


def keeps_classifier(name: str, reads: str, trains: bool) -> bool:
    """ImageNet's 1,000 outputs may stand in for features, as in the published CEM. No more do."""
    return (
        reads != "logits"
        or not trains
        or name == SMALL_CNN
        or name.startswith(OWN)
        or outline(name).num_classes <= 1000
    )
