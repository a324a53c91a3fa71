"""Concept losses: binary cross-entropy, Concept Preference Optimization, and four rivals.

All take ``(batch, concepts)`` tensors, leave out labels that are NaN, and work in single
precision at least, so a half-precision input gives a float32 loss.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from cpo_tutorial._support.errors import (
    InputError,
    check_labels,
    check_name,
    check_positive,
    check_probability,
    check_same_shape,
)
from cpo_tutorial._support.own_code import OWN, Own, code_of, fresh_copy, title_of
from cpo_tutorial._support.randomness import uniform

__all__ = [
    "bce_loss",
    "cpo_loss",
    "focal_loss",
    "forward_corrected_loss",
    "gce_loss",
    "smoothed_loss",
]

ESTIMATORS = ("gumbel", "sampled", "expected")
Loss = Callable[[Tensor], Tensor]


def bce_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Binary cross-entropy, ``softplus(-m)`` with the margin ``m = (2c - 1) z``.

    Args:
        logits: Concept logits ``z``, ``(batch, concepts)``.
        labels: Concept labels ``c``, each 0, 1 or NaN, ``(batch, concepts)``.
        soft_labels: Allow labels between 0 and 1. The loss is then ``c L(1) + (1 - c) L(0)``.
        reduction: ``"mean"`` over the known labels, ``"sum"``, or ``"none"``, which
            gives 0 for an unknown label.
        check_values: Whether to check the labels, which makes the host wait for a GPU.

    Example:
        >>> bce_loss(torch.zeros(1, 2), torch.tensor([[1, torch.nan]]))
        tensor(0.6931)
    """
    return _of_margin(lambda m: softplus(-m), logits, labels, soft_labels, reduction, check_values)


def cpo_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    estimator: str = "gumbel",
    beta: float = 1.0,
    prior_logits: Tensor | None = None,
    samples: int = 1,
    whole_set: bool = False,
    generator: torch.Generator | None = None,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Prefer the label ``c`` to a draw ``c'`` from the model (Eq. 5).

    For one concept the loss is ``softplus(-beta (c - c') (z - z0))``.

    Args:
        logits: Concept logits ``z``, ``(batch, concepts)``.
        labels: Concept labels ``c``, each 0, 1 or NaN, ``(batch, concepts)``.
        estimator: How the gradient treats the draw. ``"gumbel"`` passes straight through
            it (footnote 2). ``"sampled"`` holds it fixed (App. C). ``"expected"`` is the
            mean of ``"sampled"`` over draws, so it has no variance.
        beta: The strength of the prior.
        prior_logits: The prior's logits ``z0``, in any shape that broadcasts to
            ``logits``. They get no gradient. ``None`` is the uniform prior.
        samples: How many draws to average for each label.
        whole_set: Compare whole concept vectors, with one loss for each row, in place of
            one concept at a time. The mean is then over rows, so the gradient is larger.
        generator: The source of the draws. ``None`` is torch's global generator.
        soft_labels: As in ``bce_loss``. With ``whole_set``, each sample draws its labels too.
        reduction: ``"mean"`` over the known labels (over rows that have one, for
            ``whole_set``), ``"sum"``, or ``"none"``, which gives 0 for an unknown label.
        check_values: Whether to check the labels and the prior, which makes the host wait
            for a GPU.

    Example:
        At even odds the mean gradient is half of BCE's −0.5.

        >>> logits = torch.zeros(1, 1, requires_grad=True)
        >>> cpo_loss(logits, torch.ones(1, 1), estimator="expected").backward()
        >>> logits.grad
        tensor([[-0.2500]])
    """
    check_cpo_options(estimator, beta, samples, whole_set)
    z, c, known = _known_entries(logits, labels, soft_labels, check_values)
    z0 = 0.0 if prior_logits is None else _prior(prior_logits, z, known, check_values)

    def expected(c: Tensor) -> Tensor:
        sign = 2 * c - 1
        p = torch.sigmoid(sign * z).detach()
        return (1 - p) * softplus(-beta * sign * (z - z0)) + p * math.log(2)

    def drawn(c: Tensor) -> Tensor:
        preference = beta * (c - draws) * (z - z0)
        return softplus(-(preference.sum(-1) if whole_set else preference)).mean(0)

    if estimator == "expected":
        return _reduce(_over_labels(expected, c, soft_labels), known, reduction)
    draws = _draw(z, samples, generator, straight_through=estimator == "gumbel")
    if not whole_set:
        return _reduce(_over_labels(drawn, c, soft_labels), known, reduction)
    if soft_labels:  # Their exact mean would have 2^k terms.
        c = (uniform(draws.shape, z, generator) < c).to(z.dtype)
    return _reduce(drawn(c), known.any(-1), reduction)


def smoothed_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    smoothing: float = 0.1,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Label smoothing (Szegedy et al., 2016): BCE, towards a label mixed with a coin flip.

    Args:
        smoothing: The coin flip's share. The other arguments are those of ``bce_loss``.
    """
    check_probability("smoothing", smoothing)

    def loss(m: Tensor) -> Tensor:
        return softplus(-m) + smoothing / 2 * m

    return _of_margin(loss, logits, labels, soft_labels, reduction, check_values)


def focal_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    focus: float = 2.0,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Focal loss (Lin et al., 2017), ``-(1 - p)^focus log p``: it lets go of fitted labels.

    Args:
        focus: The exponent. The other arguments are those of ``bce_loss``.
    """
    check_positive("focus", focus)

    def loss(m: Tensor) -> Tensor:
        return (focus * logsigmoid(-m)).exp() * softplus(-m)

    return _of_margin(loss, logits, labels, soft_labels, reduction, check_values)


def gce_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    exponent: float = 0.7,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Generalised cross-entropy (Zhang and Sabuncu, 2018), ``(1 - p^exponent) / exponent``.

    It lets go of labels that the model finds unlikely.

    Args:
        exponent: Near 0 this is BCE, and at 1 the absolute error. The other arguments are
            those of ``bce_loss``.
    """
    check_positive("exponent", exponent)

    def loss(m: Tensor) -> Tensor:
        return -(exponent * logsigmoid(m)).expm1() / exponent

    return _of_margin(loss, logits, labels, soft_labels, reduction, check_values)


def forward_corrected_loss(
    logits: Tensor,
    labels: Tensor,
    *,
    flip_rate: float,
    soft_labels: bool = False,
    reduction: str = "mean",
    check_values: bool = True,
) -> Tensor:
    """Forward correction (Patrini et al., 2017): BCE on the prediction after it is flipped.

    Args:
        flip_rate: The share of labels assumed wrong, below 0.5. The other arguments are
            those of ``bce_loss``.
    """
    check_flip_rate(flip_rate)

    def loss(m: Tensor) -> Tensor:
        kept = logsigmoid(m) + math.log(1 - flip_rate)
        flipped = logsigmoid(-m) + (math.log(flip_rate) if flip_rate else -math.inf)
        return -torch.logaddexp(kept, flipped)

    return _of_margin(loss, logits, labels, soft_labels, reduction, check_values)


class ConceptLoss(NamedTuple):
    """All that the rest of the package knows about a loss."""

    title: str
    function: Callable[..., Tensor]
    #: For each of the function's keywords, the setting that gives its value.
    options: dict[str, str]
    #: Whether it compares the label with a draw from the model, against a prior.
    is_preference: bool = False
    is_likelihood: bool = False
    #: Whether a CBM with this loss is understood to have RandInt, as the paper's CBM-CPO has.
    implies_randint: bool = False
    #: Whether it is given each label's row in the training split, and so may keep state.
    takes_rows: bool = False

    def bound(self, settings: Any, prior: Tensor | None, draws: Any) -> Callable[..., Tensor]:
        options = {keyword: getattr(settings, name) for keyword, name in self.options.items()}
        extras = {"prior_logits": prior, "generator": draws} if self.is_preference else {}
        return partial(self.function, **options, **extras)

    def check_takes_a_prior(self) -> None:
        if not self.is_preference:
            raise InputError("Only CPO has a prior. Leave it out, or use the loss 'cpo'.")


_CPO_OPTIONS = {name: name for name in ("estimator", "beta", "samples", "whole_set")}
LOSSES = {
    "bce": ConceptLoss("BCE", bce_loss, {}, is_likelihood=True),
    "cpo": ConceptLoss("CPO", cpo_loss, _CPO_OPTIONS, is_preference=True, implies_randint=True),
    "smoothed": ConceptLoss("SMOOTHED", smoothed_loss, {"smoothing": "smoothing"}),
    "focal": ConceptLoss("FOCAL", focal_loss, {"focus": "focus"}),
    "gce": ConceptLoss("GCE", gce_loss, {"exponent": "gce_exponent"}),
    "forward": ConceptLoss("FORWARD", forward_corrected_loss, {"flip_rate": "assumed_noise"}),
}


def loss_name(given: Any) -> Any:
    """The value of the setting ``loss``, for a name or a function."""
    ours = (name for name, loss in LOSSES.items() if loss.function is given)
    return (next(ours, None) or Own.of(given)) if callable(given) else given


def loss_named(name: str) -> ConceptLoss:
    if not name.startswith(OWN):
        check_name("loss", name, LOSSES)
        return LOSSES[name]

    takes_rows = isinstance(name, Own) and name.takes("rows")
    # One that keeps state is copied when it is first called, so that no run sees another's.
    function = cache(lambda: fresh_copy(code_of(name)) if takes_rows else code_of(name))

    def own(logits: Tensor, labels: Tensor, rows: Tensor | None = None, **_: Any) -> Tensor:
        if takes_rows and rows is None:  # Validation must not touch the state.
            return bce_loss(logits, labels, soft_labels=True)
        # The labels are copied, since a loss that edits them would edit the data set.
        loss = function()(logits.float(), labels.clone(), **({"rows": rows} if takes_rows else {}))
        if not isinstance(loss, Tensor) or loss.ndim or logits.requires_grad > loss.requires_grad:
            raise InputError(
                f"Your loss {title_of(name)} must return a scalar tensor that has a gradient, "
                "such as the mean over the known labels."
            )
        return loss

    return ConceptLoss(title_of(name), own, {}, implies_randint=True, takes_rows=takes_rows)


def check_flip_rate(rate: float) -> None:
    if not 0 <= rate < 0.5:
        raise InputError(f"The assumed flip rate must be from 0 to below 0.5, not {rate}.")


def check_cpo_options(estimator: str, beta: float, samples: int, whole_set: bool) -> None:
    check_name("estimator", estimator, ESTIMATORS)
    check_positive("beta", beta)
    if not isinstance(samples, int) or samples < 1:
        raise InputError(f"samples must be a whole number from 1 up, not {samples}.")
    if whole_set and estimator == "expected":
        raise InputError(
            "whole_set has no 'expected' estimator: it would sum over 2^k concept vectors. "
            "Use 'sampled' or 'gumbel', with several samples."
        )


def _draw(
    z: Tensor, samples: int, generator: torch.Generator | None, straight_through: bool
) -> Tensor:
    """Draws from Bernoulli(sigmoid(z)), ``(samples, batch, concepts)``."""
    # The difference of two Gumbel variables is logistic, so one noise term is enough.
    noisy = z + torch.logit(uniform((samples, *z.shape), z, generator), eps=1e-7)
    hard = (noisy > 0).to(z.dtype)
    if not straight_through:
        return hard
    soft = torch.sigmoid(noisy)
    return hard + (soft - soft.detach())


def _known_entries(
    logits: Tensor, labels: Tensor, soft: bool, check_values: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Logits and labels with 0 where the label is unknown, and the mask of the rest."""
    check_same_shape(logits=logits, labels=labels)
    if check_values:
        check_labels(labels, soft)
    dtype = torch.promote_types(logits.dtype, torch.float32)
    known = labels == labels  # NaN alone differs from itself.
    return logits.to(dtype).where(known, 0), labels.to(dtype).nan_to_num(), known


def _over_labels(loss: Loss, c: Tensor, soft: bool) -> Tensor:
    """A soft label weighs the two hard ones. To put it in their place gives a wrong gradient."""
    return c * loss(torch.ones_like(c)) + (1 - c) * loss(torch.zeros_like(c)) if soft else loss(c)


def _of_margin(
    loss: Loss, logits: Tensor, labels: Tensor, soft: bool, reduction: str, check_values: bool
) -> Tensor:
    z, c, known = _known_entries(logits, labels, soft, check_values)
    return _reduce(_over_labels(lambda c: loss((2 * c - 1) * z), c, soft), known, reduction)


def _prior(prior_logits: Tensor, z: Tensor, known: Tensor, check_values: bool) -> Tensor:
    prior = torch.as_tensor(prior_logits).detach().to(z)
    try:
        prior = prior.expand_as(z).where(known, 0)
    except RuntimeError:
        raise InputError(
            f"prior_logits has shape {tuple(prior.shape)}, which does not fit logits "
            f"{tuple(z.shape)}. Give one for each concept, or one for each label."
        ) from None
    if check_values and not prior.isfinite().all():
        raise InputError("prior_logits must be finite. Try torch.logit(probs, eps=1e-6).")
    return prior


def _reduce(loss: Tensor, known: Tensor, reduction: str) -> Tensor:
    check_name("reduction", reduction, ("mean", "sum", "none"))
    loss = loss * known
    if reduction == "none":
        return loss
    return loss.sum() if reduction == "sum" else loss.sum() / known.sum().clamp(min=1)
