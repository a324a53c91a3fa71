"""What a kernel gets from a widget. ``make test-colab`` runs this under ipywidgets 7 too."""

from unittest.mock import Mock

from IPython.core.formatters import DisplayFormatter

from cpo_tutorial import recorded
from cpo_tutorial.views.widgets import noise_dial


def test_a_notebook_stores_the_face_that_needs_no_kernel():
    shown, _ = DisplayFormatter().format(noise_dial(recorded.by_flip_rate()))
    assert "cpo-dial" in shown["text/html"]
    assert "application/vnd.jupyter.widget-view+json" in shown


def test_an_interrupted_answer_is_still_replied_to():
    dial = noise_dial(recorded.by_flip_rate())
    dial.answer, dial.send = Mock(side_effect=KeyboardInterrupt), Mock()
    dial._handle_custom_msg({"view": "a", "question": {}}, [])
    assert "Interrupted" in dial.send.call_args.args[0]["error"]
