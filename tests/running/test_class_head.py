"""The default's class head finds rare classes, wherever the concepts tell them apart."""

import numpy as np
import pytest

from cpo_tutorial import from_arrays, predict, run


@pytest.mark.parametrize("each_concept", [0.48, 0.27], ids=["11%", "2%"])
def test_a_class_that_is_three_concepts_together_is_found(each_concept):
    rng = np.random.default_rng(0)
    concepts = rng.random((6000, 6)) < each_concept
    features, classes = concepts + 0.15 * rng.normal(size=(6000, 6)), concepts[:, :3].all(1)
    data = from_arrays(features[:2000], concepts[:2000], classes[:2000].astype(int))
    guesses = predict(run(data), features[2000:]).class_logits.argmax(1).numpy()
    assert all((guesses[classes[2000:] == kind] == kind).mean() > 0.9 for kind in (0, 1))
