"""Why a model chose one class and not the next. Each column is moved as an expert would move it,
so this serves every model."""

from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from cpo_tutorial.models import ConceptModel
from cpo_tutorial.reports.predictions import Explanation
from cpo_tutorial.running.calibration import Calibration
from cpo_tutorial.running.corrections import Column, columns_of
from cpo_tutorial.running.familiarity import is_unfamiliar, watching


class Answered:
    """A model's calibrated answers for one batch.

    Attributes:
        best: The class and its runner-up, ``(batch, 2)``, and ``chances`` their probabilities.
        unfamiliar: For each input, or ``None`` if the model cannot tell.
    """

    def __init__(self, model: ConceptModel, inputs: Tensor, corrections: Tensor) -> None:
        self.model, self.corrections = model, corrections.to(model.device)
        self.calibration = model.calibration or Calibration.none(model.concepts)
        with watching(model) as views:
            self.encoding = model.encode(inputs.to(model.device))
        self.probs = self.calibration.concept_probs(self.encoding.logits, self.corrections)
        logits = model.classify(self.encoding, self.corrections)
        chosen = logits.argmax(1, keepdim=True)
        others = logits.scatter(1, chosen, -1e4) / self.calibration.temperature
        share, runner_up = others.softmax(1).max(1, keepdim=True)
        first = self.calibration.class_prob(logits, chosen)
        self.best = torch.cat([chosen, runner_up], 1)
        self.chances = torch.cat([first, first.minimum(share * (1 - first))], 1).cpu()
        self.unfamiliar = is_unfamiliar(model.familiar, views) if model.familiar else None
        if self.unfamiliar is not None:
            blind_guess = 1 / model.classes
            self.chances[self.unfamiliar] = self.chances[self.unfamiliar].clamp(max=blind_guess)

    def given(self, corrections: Tensor) -> Tensor:
        """The class's logit, its lead over the runner-up and its probability, ``(3, batch)``."""
        logits = self.model.classify(self.encoding, corrections)
        first, second = logits.gather(1, self.best).T
        chance = self.calibration.class_prob(logits, self.best[:, :1])[:, 0]
        return torch.stack([first, first - second, chance])

    def moved(self, concepts: list[int], values: Tensor) -> Tensor:
        corrections = self.corrections.clone()
        corrections[:, concepts] = values.to(corrections.device)
        return self.given(corrections)


def explanations(said: Answered, names: list[str]) -> Iterator[Explanation]:
    model, spec, now = said.model, said.model.architecture, said.given(said.corrections)
    columns, unaided = columns_of(model), said.calibration.concept_probs(said.encoding.logits)
    of_concepts, lines = now.new_empty(len(names), model.concepts, 3), []
    for column in columns:
        outcomes = [
            said.moved(column.concepts, column.labels(n)) for n in range(len(column.answers))
        ]
        changes = torch.stack(outcomes, 2) - now[..., None]
        lines.append(_line(column, said.probs, unaided, leads=changes[1]))
        for place, concept in enumerate(column.concepts):
            ruled_out = said.corrections[:, column.concepts]
            ruled_out[:, place] = 0
            no = said.moved(column.concepts, column.settled(ruled_out)) - now
            part = now[0] - said.moved([concept], torch.tensor(0.5))[0]
            prob = said.probs[:, concept]
            stake = prob * changes[2, :, place].abs() + (1 - prob) * no[2].abs()
            of_concepts[:, concept] = torch.stack([prob, part, stake], 1)

    baselines = said.given(torch.full_like(said.corrections, 0.5))[0].tolist()
    index, titles = pd.Index(spec.concept_names), pd.Index([each.name for each in columns])
    tables, all_lines = of_concepts.cpu().numpy(), torch.stack(lines, 1).tolist()
    for row, (name, table) in enumerate(zip(names, tables, strict=True)):
        worded = [
            (column.answers[int(answer)], chance, column.answers[int(otherwise)], favours)
            for column, (answer, chance, otherwise, favours) in zip(
                columns, all_lines[row], strict=True
            )
        ]
        reasons = pd.DataFrame(worded, titles, ["answer", "probability", "otherwise", "favours"])
        first, second = (spec.class_names[number] for number in said.best[row].tolist())
        yield Explanation(
            image=name,
            class_name=first,
            probability=float(said.chances[row, 0]),
            logit=float(now[0, row]),
            baseline=baselines[row],
            concepts=pd.DataFrame(table, index, ["probability", "part", "stake"]),
            check_first=index[table[:, 2].argmax()] if table[:, 2].any() else None,
            exact=model.additive,
            calibrated=bool(model.calibration),
            runner_up=second,
            runner_up_probability=float(said.chances[row, 1]),
            reasons=reasons.sort_values("favours", key=abs, ascending=False, kind="stable"),
            unfamiliar=None if said.unfamiliar is None else bool(said.unfamiliar[row]),
        )


def _line(column: Column, probs: Tensor, unaided: Tensor, leads: Tensor) -> Tensor:
    """The answer, its probability, the next likeliest answer, and what that would cost the lead.

    Args:
        leads: How each answer, as a correction, would change the lead, ``(batch, answers)``.
    """

    def of_answers(of_concepts: Tensor) -> Tensor:
        words = of_concepts[:, column.concepts]
        return torch.cat([words, 1 - words.sum(1, keepdim=True)], 1)[:, : len(column.answers)]

    chance, answer = of_answers(probs).max(1, keepdim=True)
    # After a correction the other answers all stand at 0, and the model's own belief ranks them.
    ranks = of_answers(probs) + 1e-3 * of_answers(unaided)
    otherwise = ranks.scatter(1, answer, -1).argmax(1, keepdim=True)
    return torch.cat([answer, chance, otherwise, -leads.gather(1, otherwise)], 1)
