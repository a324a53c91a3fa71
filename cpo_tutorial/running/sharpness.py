"""Sharpness-aware minimisation (Foret et al., 2021), as another step for the training loop."""

import torch
from torch import Tensor

from cpo_tutorial._support.randomness import global_generators
from cpo_tutorial.data.dataset import Batch
from cpo_tutorial.training.loop import Stage


class SharpnessAwareStage(Stage):
    def step(self, batch: Batch) -> Tensor:
        """Move the weights uphill, take the gradient there, and apply it at the old weights."""
        optimiser = self.optimiser
        generators = [*self.random.values(), *global_generators(self.model.device).values()]
        states = [generator.get_state() for generator in generators]
        optimiser.zero_grad()
        optimiser.backward(self.loss(batch))

        # The buffers are put back too, so that batch statistics are those of the first pass.
        weights = [weight for weight in self.model.parameters() if weight.grad is not None]
        before = [(each, each.detach().clone()) for each in (*weights, *self.model.buffers())]
        _move_uphill(weights, self.recipe.sharpness)

        # The second pass must see the same dropout, RandInt and draws.
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
        optimiser.zero_grad()
        loss = self.loss(batch)
        optimiser.backward(loss)

        for tensor, value in before:
            tensor.data.copy_(value)
        optimiser.step()
        return loss.detach()


def _move_uphill(weights: list[torch.nn.Parameter], radius: float) -> None:
    gradients = [weight.grad for weight in weights if weight.grad is not None]
    length = torch.stack([gradient.norm() for gradient in gradients]).norm()
    for weight, gradient in zip(weights, gradients, strict=True):
        # A gradient of 0, or one that overflowed in float16, has no direction.
        weight.data.add_((radius * gradient / length).nan_to_num(0, 0, 0))
