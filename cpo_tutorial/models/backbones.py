"""Backbones: uint8 images in, features out.

A model asks for ``"pooled"`` features ``(batch, width)``, for the last feature ``"map"``
``(batch, width, h, w)``, or for ImageNet ``"logits"``. A backbone with no classifier gives
pooled features for logits, and one with no map gives them as a 1 × 1 map.
"""

from copy import deepcopy
from difflib import get_close_matches
from functools import cache
from itertools import pairwise
from textwrap import shorten
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cpo_tutorial._support.devices import is_cpu_with_bfloat16, layout, on_device
from cpo_tutorial._support.errors import InputError
from cpo_tutorial._support.files import digest, tensor_digest
from cpo_tutorial._support.own_code import OWN, Own, code_of

SMALL_CNN = "cnn"
FROZEN_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
#: For fine-tuning that does not start frozen, whose rates would ruin a transformer.
TUNED_BACKBONE = "resnet18.a1_in1k"
#: DINOv2's own 518 pixels would take a laptop over ten times as long.
DINO_SIZE = 168
BATCH_NORM_RATE, CONVNEXT_RATE, TRANSFORMER_RATE = 2e-4, 3e-5, 5e-6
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
        config = timm_config(name)
        options: dict[str, Any] = {} if output == "logits" else {"num_classes": 0}
        if config.fixed_input_size and image_size != config.input_size[-1]:
            options["img_size"] = image_size = _whole_patches(name, image_size)
        self.image_size, self.output = image_size, output
        self.network = _create(name, pretrained, **options)
        for statistic in ("mean", "std"):
            values = torch.tensor(getattr(config, statistic)).view(3, 1, 1)
            self.register_buffer(statistic, values, persistent=False)
        # timm has no one attribute that gives the width for every model and output.
        with torch.no_grad():
            blank = torch.zeros(1, 3, image_size, image_size, dtype=torch.uint8)
            self.width = self.eval()(blank).shape[1]
        self.train()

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
        whole = TimmBackbone(name, image_size, output, pretrained)
        _check_resnet(name, whole.network)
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
def _frozen_timm(name: str, image_size: int, output: str, bfloat16: bool) -> Backbone:
    if output == TRUNK:
        _check_resnet(name, _create(name, False))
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
    return _frozen_timm(name, image_size, output, bfloat16).eval().requires_grad_(False)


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


def timm_config(name: str) -> Any:
    """What timm records about a model's pretrained weights."""
    import timm  # Takes seconds, and the toy birds do not need it.

    try:
        own = name.startswith(OWN)
        config = timm.models.PretrainedCfg() if own else timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        config = None
    if config is None:
        nearest = get_close_matches(name, [*timm.list_models(), *timm.list_pretrained()], n=1)
        guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
        raise InputError(
            f"Unknown backbone {name!r}.{guess} Use 'cnn' or a name from timm.list_pretrained()."
        )
    return config


def usual_size(name: str) -> int:
    return DINO_SIZE if "dinov2" in name else timm_config(name).input_size[-1]


def tuning_rate(name: str) -> float:
    """AdamW's rate for going on from a frozen solution. A network's layers tell its family."""
    if name.startswith(OWN):
        network = code_of(name)
    else:
        timm_config(name)
        with torch.device("meta"):
            network = _create(name, False)
    layers = [*network.modules()]
    if any(isinstance(layer, nn.BatchNorm2d) for layer in layers):
        return BATCH_NORM_RATE
    has_attention = any("Attention" in type(layer).__name__ for layer in layers)
    return TRANSFORMER_RATE if has_attention else CONVNEXT_RATE


def keeps_classifier(name: str, reads: str, trains: bool) -> bool:
    """ImageNet's 1,000 outputs may stand in for features, as in the published CEM. No more do."""
    return (
        reads != "logits"
        or not trains
        or name == SMALL_CNN
        or timm_config(name).num_classes <= 1000
    )


def _check_resnet(name: str, network: nn.Module) -> None:
    from timm.models import ResNet

    if not isinstance(network, ResNet):
        raise InputError(
            f"last_stage needs one of timm's ResNets, and {name} is not. Leave it out."
        )


def _whole_patches(name: str, size: int) -> int:
    """The size, rounded up. A transformer leaves out the pixels beyond its last whole patch."""
    from timm.layers import to_2tuple

    with torch.device("meta"):
        embedding = getattr(_create(name, False), "patch_embed", None)
        size += -size % to_2tuple(getattr(embedding, "patch_size", 1))[0]
        try:
            _create(name, False, img_size=size)(torch.zeros(2, 3, size, size))
        except (AssertionError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{name} cannot take {size} px ({error}). Leave image_size out."
            ) from error
    return size


def _create(name: str, pretrained: bool, **options: Any) -> Any:
    import timm

    if not pretrained:
        return timm.create_model(name, **options)
    try:
        return timm.create_model(name, pretrained=True, **options)
    except Exception as error:  # The hub's client, its transport and timm each have their own.
        cause = shorten(str(error).strip().partition("\n")[0] or type(error).__name__, 160)
        raise InputError(
            f"Could not get the pretrained weights of {name} ({cause}). Check the connection "
            "to huggingface.co, or choose the backbone 'cnn', which needs no download."
        ) from error
