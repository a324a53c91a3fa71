"""The assignment's solution passes its checks, and each usual mistake is told what it is."""

import runpy
from pathlib import Path

import nbformat
import pytest

FOLDER = Path(__file__).parents[2] / "assignment"
handout = runpy.run_path(str(FOLDER / "make_handout.py"))["handout"]
TASKS = ("flip", "preference_loss", "expected_cpo", "resting_point", "randint")


def code_of(name):
    cells = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4).cells
    return [cell.source for cell in cells if cell.cell_type == "code"]


def check_with(task, answer):
    """Runs the handout up to one task's check, with right answers for the tasks before it."""
    names = {}
    for blank, solved in zip(code_of("handout"), code_of("solution"), strict=True):
        exec(answer(blank, solved) if blank.startswith(f"def {task}(") else solved, names)
        if f"check_{task}" in names:
            return


def test_the_solution_passes_and_its_written_answers_are_true(capsys):
    # nbval runs the last task, which trains for the benchmark.
    exec("\n".join(code_of("solution")).partition("def my_loss")[0], {})
    said = capsys.readouterr().out
    assert said.count(" passes.") == len(TASKS) and "written answers agree" in said


def test_the_handout_is_made_from_the_solution():
    stored = nbformat.read(FOLDER / "handout.ipynb", as_version=4)
    assert stored == handout(FOLDER / "solution.ipynb"), "run assignment/make_handout.py"
    text = "".join(cell.source for cell in stored.cells)
    assert text.count("Write your code here") == len(TASKS) + 1
    assert text.count("Write your answer here") == 4
    assert "SOLUTION" not in text and "cpo_tutorial" not in text.partition("## 7.")[0]
    assert "written answers" not in text


@pytest.mark.parametrize(
    ("source", "lacks"), [("# BEGIN SOLUTION\n1", "end"), ("1\n# END SOLUTION", "beginning")]
)
def test_a_solution_that_is_half_marked_is_not_handed_out(source, lacks):
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)]), "a.ipynb")
    with pytest.raises(SystemExit, match=f"with no {lacks}"):
        handout(Path("a.ipynb"))


@pytest.mark.parametrize("task", TASKS)
def test_a_blank_fails(task):
    with pytest.raises(NotImplementedError, match="Write your code"):
        check_with(task, lambda blank, _: blank)


FLIPPED = "torch.where(flips, 1 - labels, labels)"
PREFERENCE = "F.softplus(-beta * (winner - loser) * (z - z0))"
KNOWN = "z, c = z[known], labels[known]"
REST = "q**0.5 / (q**0.5 + (1 - q) ** 0.5)"
SHOWN = "torch.where(revealed & ~labels.isnan(), labels, probs)"
# What a student writes in place of a piece of the solution, and what they must be told.
MISTAKES = {
    "flip": [
        ("return ", "", "Return a tensor, not NoneType"),
        (FLIPPED, f"labels.copy_({FLIPPED})", "changed `labels` itself"),
        (FLIPPED, "(labels.bool() ^ flips).float()", "must come out as NaN"),
        ("1 - labels", "-labels", "as 0 or 1"),
        ("1 - labels", "0 * labels", "Flip both"),
        ("labels.shape", "len(labels), 1", "flip together"),
        ("< rate", "> rate", "Turn it round"),
        ("1 - labels", "0 * labels + torch.rand(labels.shape).round()", "not a new coin toss"),
        ("< rate", "< 0.3", "At a rate of 0.1, 30%"),
        (", generator=generator", "", "Draw them from `generator`"),
    ],
    "preference_loss": [
        (PREFERENCE, f"{PREFERENCE}.mean()", "with no mean"),
        ("F.softplus(-", "F.logsigmoid(", "negative"),
        ("winner - loser", "loser - winner", "swapped"),
        ("winner - loser", "2 * winner - 1", "winner equals the loser"),
        ("F.softplus(-beta * ", "beta * F.softplus(-", "inside the sigmoid"),
        ("beta * ", "", "not at β = 2"),
        ("z - z0", "z", "Check z0"),
        ("z - z0", "z + z0", "Check z0"),
        (PREFERENCE, "-(beta * (winner - loser) * (z - z0)).sigmoid().log()", "±200"),
    ],
    "expected_cpo": [
        (".detach()", "", "Detach them"),
        ("z.sigmoid().detach()", "1 - c", "This is BCE"),
        ("says_1 * against_1 + ", "", "agrees with the label has a loss too"),
        ("z.sigmoid()", "(-z).sigmoid()", "the other's probability"),
        ("z.sigmoid().detach()", "z.sigmoid().detach().bernoulli()", "Do not draw"),
        ("z.sigmoid()", "((2 * c - 1) * z).sigmoid()", "one of 0 is not"),
        (" / known.sum().clamp(min=1)", "", "Take the mean"),
        ("losses.sum() / known.sum().clamp(min=1)", "losses", "Return one number"),
        (KNOWN, "c = labels", "makes the loss NaN"),
        ("~labels.isnan()", "(labels := labels.nan_to_num()) >= 0", "unknown label as a 0"),
        ("known.sum().clamp(min=1)", "labels.numel()", "Average over the known"),
        (".clamp(min=1)", "", "With no known label"),
    ],
    "resting_point": [
        (REST, "q", "That is BCE's"),
        (REST, "q**2 / (q**2 + (1 - q) ** 2)", "would still raise it"),
        (REST, "math.log(q / (1 - q)) / 2", "Return a probability"),
    ],
    "randint": [
        ("probs.shape[1]", "probs.shape", "for the whole batch"),
        ("probs.shape[1]", "len(probs), 1", "for the whole batch"),
        ("< rate", "> rate", "You hide a label"),
        (SHOWN, f"probs.copy_({SHOWN})", "changed `probs` itself"),
        ("labels, probs)", "labels, probs.detach())", "Do not detach"),
        (", generator=generator", "", "Draw it from `generator`"),
        (" & ~labels.isnan()", "", "keep the probability"),
        ("labels.isnan()", "labels.isnan().any(0)", "must not hide"),
    ],
}


@pytest.mark.parametrize(
    ("task", "right", "wrong", "advice"),
    [(task, *mistake) for task in TASKS for mistake in MISTAKES[task]],
)
def test_a_mistake_is_named(task, right, wrong, advice):
    with pytest.raises(AssertionError, match=advice):
        check_with(task, lambda _, solved: solved.replace(right, wrong))


def test_a_nan_that_is_masked_too_late_is_named():
    def masked_late(_, solved):
        return solved.replace(KNOWN, "c = labels").replace("losses.sum()", "losses.nansum()")

    with pytest.raises(AssertionError, match="An unknown label gets a gradient"):
        check_with("expected_cpo", masked_late)


@pytest.mark.parametrize(
    ("task", "ours", "theirs"),
    [
        ("flip", FLIPPED, "(labels - flips.float()).abs()"),
        ("preference_loss", "F.softplus(-", "-F.logsigmoid("),
        ("expected_cpo", KNOWN, "z, c = z.masked_select(known), labels.masked_select(known)"),
        ("resting_point", REST, "torch.sigmoid(torch.tensor(q).logit() / 2)"),
        ("randint", "probs.shape[1]", "1, probs.shape[1]"),
    ],
)
def test_another_right_answer_passes(task, ours, theirs, capsys):
    assert ours in "".join(code_of("solution"))
    check_with(task, lambda _, solved: solved.replace(ours, theirs))
    assert capsys.readouterr().out.count(" passes.") == TASKS.index(task) + 1
