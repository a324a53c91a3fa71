from pathlib import Path

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import RandomResizedCrop

from cpo_tutorial import InputError, Split, toy_birds
from cpo_tutorial.data.augmentation import crop, random_crop_boxes
from cpo_tutorial.data.sets.bird_drawing import COLOURS, PARTS, draw_bird
from cpo_tutorial.data.sets.birds import SPECIES, TRAITS, _draw_split, part_of, traits_of
from cpo_tutorial.experiments.measures.crops import lost_to_crops


def test_species_differ_and_every_concept_occurs(few_birds):
    table = few_birds.test.concepts
    assert len(table.unique(dim=0)) == len(SPECIES)
    assert (table.sum(1) == len(TRAITS)).all()
    assert table.sum(0).min() > 0


def test_birds_are_seeded_fresh_and_distinct_across_splits(few_birds):
    few_birds.train.inputs.zero_()
    again, other = (toy_birds(sizes=(48, 24, 24), seed=seed) for seed in (0, 1))
    assert again.train.inputs.any()
    assert torch.equal(again.test.inputs, few_birds.test.inputs)
    assert not torch.equal(again.test.inputs, other.test.inputs)
    assert not torch.equal(again.test.inputs, again.val.inputs)


@pytest.mark.parametrize("trait", TRAITS)
def test_a_trait_changes_the_pixels_of_its_own_part_alone(trait):
    base = traits_of("ruby finch")
    first, second = (
        draw_bird(base | {trait: value}, np.random.default_rng(0), 128, leaves=False)
        for value in TRAITS[trait][:2]
    )
    changed = abs(first.pixels.astype(int) - second.pixels).max(-1) > 40
    own = (first.parts == part_of(trait)) | (second.parts == part_of(trait))
    assert (changed & own).sum() > 40
    perch = (first.parts == 0) & (second.parts == 0) & (trait == "legs")  # It moves with the feet.
    assert (changed & ~own & ~perch).sum() < 0.2 * (changed & ~perch).sum()


def test_an_individuals_labels_describe_its_picture():
    data = toy_birds(sizes=(240, 1, 1), individual=0.3)
    usual = toy_birds(sizes=(240, 1, 1)).train.concepts
    assert (data.train.concepts != usual).sum() / 2 / 240 / 8 == pytest.approx(0.3, abs=0.04)
    for colour in TRAITS["belly"]:
        has_it = data.train.concepts[:, data.concept_names.index(f"belly::{colour}")] == 1
        pixels = data.train.inputs[has_it].permute(0, 2, 3, 1)
        belly = pixels[data.train.masks[has_it] == PARTS.index("belly")].float().median(0).values
        assert belly.tolist() == pytest.approx(COLOURS[colour], abs=30)


def test_certainty_follows_what_leaves_cover():
    data = toy_birds(sizes=(240, 1, 1))
    masks, certainty = data.train.masks.flatten(1), data.train.certainty
    assert certainty[(masks != PARTS.index("leaf")).all(1)].unique().tolist() == [4]
    gone = (masks != part_of(data.concept_names[0])).all(1)
    assert gone.any()
    assert (certainty[gone, 0] == 1).all()


def test_hiding_groups_makes_species_ambiguous(few_birds):
    fewer = few_birds.without_groups(["beak", "legs"])
    assert fewer.test.concepts.shape == fewer.test.certainty.shape == (24, 19)
    assert len(fewer.test.concepts.unique(dim=0)) < 24


def test_a_split_checks_its_shapes_and_labels():
    with pytest.raises(InputError, match=r"3 inputs need concepts \(3, k\)"):
        Split(torch.zeros(3, 2), torch.zeros(4, 2), torch.zeros(3).long())
    with pytest.raises(InputError, match="0, 1 or NaN"):
        Split(torch.zeros(3, 2), torch.full((3, 2), 2), torch.zeros(3).long())


@pytest.mark.parametrize("width", [300, 400, 1500])
def test_crop_boxes_are_distributed_as_torchvisions(width):
    torch.manual_seed(0)
    image, transform = torch.empty(3, 300, width), RandomResizedCrop(8)
    drawn = [transform.make_params([image]) for _ in range(3000)]
    theirs = torch.tensor([[d[key] for key in ("left", "top", "width", "height")] for d in drawn])
    theirs = theirs / torch.tensor([width, 300] * 2)
    ours = random_crop_boxes(3000, generator=torch.Generator(), image_aspect=width / 300)
    assert torch.allclose(ours.mean(0), theirs.mean(0), atol=0.02)
    assert torch.allclose(ours.std(0), theirs.std(0), atol=0.02)


def test_a_crop_is_the_pixels_in_its_box(few_birds):
    images = few_birds.test.inputs
    assert torch.equal(crop(images, (0, 0, 1, 1)), images)
    assert torch.equal(crop(images, (0.5, 0.25, 0.5, 0.5), 32), images[:, :, 16:48, 32:])
    with pytest.raises(InputError, match="not pixels"):
        crop(images, (10, 10, 20, 20))


def test_smaller_crops_lose_more_parts(few_birds):
    totals = lost_to_crops(few_birds).groupby("min_area")[["positive", "cut"]].sum()
    assert (totals["positive"] == 48 * 8).all()
    assert totals["cut"][0.08] > totals["cut"][0.5] > totals["cut"][1.0] == 0


def test_cached_birds_are_the_drawn_ones_and_a_bad_cache_is_passed_over(monkeypatch):
    def birds():
        _draw_split.cache_clear()
        test = toy_birds(sizes=(1, 1, 5), individual=0.2).test
        return test.inputs, test.masks, test.certainty, test.concepts

    Path("a file").touch()
    monkeypatch.setenv("CPO_CACHE", "a file")
    drawn = birds()
    monkeypatch.setenv("CPO_CACHE", "own")
    birds()
    with monkeypatch.context() as patch:
        patch.setattr("cpo_tutorial.data.sets.bird_drawing.draw_bird", None)
        torch.testing.assert_close(birds(), drawn)
    for path in Path("own/toy_birds").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    torch.testing.assert_close(birds(), drawn)
