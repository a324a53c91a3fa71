"""Whether an input is anything like the training set, by a summary that holds none of its rows.

There are three distances. Two are Mahalanobis distances from a Gaussian: of the backbone's
features, and of its early layers' responses, if it trained (Lee et al., 2018). The third is the
angle to the nearest class's mean. Rows that the summary has not seen say how far is too far.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cpo_tutorial._support.devices import send
from cpo_tutorial._support.randomness import seeded, stream
from cpo_tutorial.data.dataset import ConceptData, Split
from cpo_tutorial.evaluation import batch_slices, evaluating
from cpo_tutorial.models import ConceptModel
from cpo_tutorial.models.backbones import GIVEN_FEATURES, HiddenLayer

#: What a model computed of each input, ``(rows, width)``: its "features", and perhaps "textures".
Views = dict[str, Tensor]
Summary = dict[str, Tensor]

LEAST_ROWS, MOST_IMAGES, MOST_FEATURES = 24, 1500, 10_000
#: A small validation split is topped up with training rows, to so many if a third of them allows.
HELD_OUT = 200
#: A mean is of at least so many different rows, and a Gaussian has so many for each of its axes.
ROWS_TO_A_MEAN, ROWS_TO_AN_AXIS = 5, 8
MOST_AXES, MOST_NUMBERS = 48, 140_000
#: The limit lies so many times the gap between the 90th and 97th percentiles beyond the latter. In
#: an exponential tail that flags one row in 200, and a few stray rows hardly move it.
REACH = 1.5
#: The fewest deviations at which a row is flagged.
LEAST_LIMIT = 3.0
#: The 90th percentile of a normal distribution, in deviations.
NINETIETH = 1.28


@contextmanager
def watching(model: ConceptModel) -> Iterator[Views]:
    """Collects the views of one forward pass, so that they cost no second one."""
    views: Views = {}
    textures: dict[nn.Module, Tensor] = {}
    backbone, thread = model.backbone, threading.get_ident()

    def keep_features(_: nn.Module, inputs: tuple[Tensor], output: Tensor, of_input: bool) -> None:
        found = inputs[0] if of_input else output
        if isinstance(found, Tensor) and found.ndim in (2, 4) and threading.get_ident() == thread:
            views.setdefault(
                "features", found.float() if found.ndim == 2 else found.float().mean((2, 3))
            )

    def keep_textures(layer: nn.Module, _: object, output: Tensor) -> None:
        if threading.get_ident() == thread:
            spread, mean = torch.std_mean(output[..., ::2, ::2].float(), (2, 3), correction=0)
            textures.setdefault(layer, torch.cat([mean, (spread + 1e-4).log()], 1))

    convolutions = [each for each in backbone.modules() if isinstance(each, nn.Conv2d)]
    is_hidden = isinstance(backbone, HiddenLayer)
    last = backbone.get_submodule("scaling") if is_hidden else backbone
    with ExitStack() as hooks:
        hooks.enter_context(last.register_forward_hook(partial(keep_features, of_input=is_hidden)))
        for layer in convolutions[:: max(len(convolutions) // 5, 1)][:4]:
            hooks.enter_context(layer.register_forward_hook(keep_textures))
        yield views
    if views and (parts := [t for t in textures.values() if len(t) == len(views["features"])]):
        views["textures"] = torch.cat(parts, 1)
    if views and model.architecture.backbone != GIVEN_FEATURES:
        views["features"] = normalize(views["features"])  # A foreign image's are often just small.


def is_unfamiliar(summary: Summary, views: Views) -> Tensor:
    return (
        _strangeness(summary, {name: view.cpu() for name, view in views.items()}) > summary["limit"]
    )


def summary_of(model: ConceptModel, data: ConceptData) -> Summary | None:
    """None if there are too few rows, or if the model does not call its backbone."""
    most = MOST_FEATURES if data.train.inputs.ndim == 2 else MOST_IMAGES
    train, val = (
        split.take(torch.randperm(len(split), generator=stream(0, "familiar"))[:most])
        for split in (data.train, data.val)
    )
    fitted, held = _views(model, train), _views(model, val)
    if len(train) < LEAST_ROWS or not fitted or len(fitted["features"]) != len(train):
        return None
    lent = min(max(HELD_OUT - len(val), 0), len(train) // 3)
    held = {name: torch.cat([view, fitted[name][:lent]]) for name, view in held.items()}
    fitted = {name: view[lent:] for name, view in fitted.items()}

    is_given, summary = model.architecture.backbone == GIVEN_FEATURES, Summary()
    if len(fitted["features"].sum(1).unique()) < ROWS_TO_A_MEAN:
        return None
    for name, view in fitted.items():
        summary |= {f"{name}.{k}": v for k, v in _gaussian(view, any_units=is_given).items()}
    if not is_given:
        summary["means"] = _class_means(fitted["features"], train.classes[lent:])

    distances = _distances(summary, held)
    usual, high = distances.quantile(torch.tensor([0.5, 0.9]), dim=0)
    summary |= {"usual": usual, "spread": ((high - usual) / NINETIETH).clamp(min=0.01)}
    summary["limit"] = _limit(_strangeness(summary, held))
    return summary


def _limit(held_out: Tensor) -> Tensor:
    high, higher = held_out.quantile(torch.tensor([0.9, 0.97]))
    limit = higher + REACH * (higher - high)
    least = LEAST_LIMIT * (1 + 10 / len(held_out))  # Few rows tell the spread poorly.
    return (limit + 0.01).clamp(min=least)  # Where many rows are equal, rounding must not flag one.


def _views(model: ConceptModel, split: Split) -> Views:
    batches = []
    with evaluating(model):
        for rows in batch_slices(split.inputs):
            with watching(model) as views:
                model.encode(send(split.inputs[rows], model.device))
            batches.append(views)
    return {name: torch.cat([each[name] for each in batches]).cpu() for name in batches[0]}


def _gaussian(rows: Tensor, any_units: bool) -> Summary:
    """Probabilistic PCA: a few axes have a variance of their own, and all others share one."""
    spread, centre = torch.std_mean(rows, 0)
    # A network's features share their unit, so one that hardly varies need not be magnified.
    spread = spread if any_units else spread.maximum(spread.mean() / 10)
    scale = (1 / spread).where(spread > 1e-5 * centre.abs() + 1e-30, 0)
    scaled, width = (rows - centre) * scale, rows.shape[1]
    count = max(min(MOST_AXES, width, len(rows) // ROWS_TO_AN_AXIS, MOST_NUMBERS // width), 1)
    with seeded(0, "familiar"):
        _, lengths, axes = torch.svd_lowrank(scaled, count, niter=3)
    variances = lengths.square() / len(rows)
    left = scaled.square().sum(1).mean() - variances.sum()
    rest = (left / max(width - count, 1)).clamp(min=0.01)
    return {
        "centre": centre,
        "scale": scale,
        "axes": axes,
        "variances": variances + rest,
        "rest": rest,
    }


def _class_means(features: Tensor, classes: Tensor) -> Tensor:
    """Classes that are too small to have a mean of their own share one."""
    largest = classes.bincount().argsort(descending=True)[: MOST_NUMBERS // features.shape[1]]
    means, left = [features.mean(0)], torch.ones(len(classes), dtype=torch.bool)
    for rows in [*(classes == number for number in largest), left]:
        if len(features[rows].sum(1).unique()) >= ROWS_TO_A_MEAN:
            means.append(features[rows].mean(0))
            left &= ~rows
    return normalize(torch.stack(means))


def _distances(summary: Summary, views: Views) -> Tensor:
    """``(rows, distances)``. Mahalanobis distances are skewed, so theirs are logarithms."""
    found = []
    for name in sorted(each for each in views if f"{each}.axes" in summary):
        centre, scale, axes, variances, rest = (
            summary[f"{name}.{part}"] for part in ("centre", "scale", "axes", "variances", "rest")
        )
        scaled = (views[name] - centre).mul_(scale)
        along = (scaled @ axes).square()
        across = (scaled.norm(dim=1).square() - along.sum(1)).relu()
        found.append((along / variances).sum(1) + across / rest)
    found = [each.clamp(min=1e-6).log() for each in found]
    if "means" in summary:
        found.append(1 - (views["features"] @ summary["means"].T).amax(1))
    return torch.stack(found, 1)


def _strangeness(summary: Summary, views: Views) -> Tensor:
    """The largest of the distances, each in deviations above its usual value."""
    deviations = (_distances(summary, views) - summary["usual"]) / summary["spread"]
    return deviations.nan_to_num(torch.inf).amax(1)
