"""A reader's cleaning step, and a reader's loss that keeps state for each row."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from cpo_tutorial import InputError, bce_loss, benchmark, run

seen = []


def test_a_cleaning_step_sees_noisy_labels_and_nothing_of_the_test_split(features):
    def spoil(data):
        seen.append(data)
        data.train.concepts.zero_()
        return replace(data, train=data.train.take(slice(100)), test=data.val)

    before = features.identity()
    result = run(features, noise=0.3, repair=spoil, epochs=1, out="out")
    given = seen.pop()
    assert not torch.equal(given.val.concepts, features.val.concepts) and given.redrawn is None
    assert torch.equal(given.test.inputs, features.train.inputs[:1])
    assert given.test.concepts.isnan().all() and features.identity() == before
    assert len(result.data.train) == 100 and result.data.test.identity() == features.test.identity()
    assert result.settings.method == "spoil, then CBM-CPO"


def test_a_cleaning_step_that_returns_something_else_is_named(features):
    for wrong in (lambda data: data.train, lambda data: data.without_groups(["a"])):
        with pytest.raises(InputError, match="must return a data set with the same concepts"):
            run(features, repair=wrong)


def test_a_cleaning_step_enters_the_benchmark_and_an_edit_to_its_helper_is_noticed():
    stride = [9]

    def fewer(data):
        return replace(data, train=data.train.take(slice(None, None, stride[0])))

    for runs, stride[0] in [(1, 9), (1, 9), (2, 5)]:
        entry = {"Fewer": {"repair": fewer, "concept_weight": 5}}
        board = benchmark(entry, "board", tracks="wbcatt_clean", seeds=1)
        assert board.query("method == 'Fewer'")["task_accuracy"].item() > 0.8
        assert len([*Path("board/runs").glob("*.json")]) == runs


def test_a_loss_is_given_the_rows_of_its_labels_and_starts_each_run_afresh(features):
    truth, visits = features.train.concepts, torch.zeros(len(features.train))

    def counting(logits, labels, rows):
        assert torch.equal(truth[rows], labels)
        visits[rows] += 1
        assert visits.max() <= 3
        return bce_loss(logits, labels) * visits[rows].mean()

    first, second = (run(features, loss=counting, epochs=3, out=name) for name in "ab")
    assert first.history.equals(second.history) and not visits.any()
    plain = run(features, loss="bce", epochs=3)
    assert first.history.train_loss[0] == pytest.approx(plain.history.train_loss[0])
    assert first.history.train_loss[2] > 1.3 * plain.history.train_loss[2]
