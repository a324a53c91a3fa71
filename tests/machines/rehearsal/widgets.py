"""Ask a widget what its script asks when a reader moves its controls."""

from unittest.mock import patch


def desk(config):
    count = len(config["concepts"])
    for corrections in ([None] * count, [1, *[None] * (count - 1)], [0] * count):
        yield {"image": len(config["examples"]) - 1, "corrections": corrections}


def explorer(config):
    for mode in ("block", "crop"):
        yield {"image": len(config["examples"]) - 1, "mode": mode, "box": [0.25, 0.25, 0.5, 0.5]}


QUESTIONS = {"desk": desk, "explorer": explorer, "dial": lambda config: [{}]}
QUESTIONS["evidence"] = QUESTIONS["parts"] = QUESTIONS["dial"]


def use(widget):
    """The kernel's answers. A widget would show an error only in the browser, so we raise it."""
    with patch.object(widget, "send") as send:
        for question in QUESTIONS[widget._name](widget.config):
            widget._handle_custom_msg({"view": "test", "question": question}, [])
    replies = [call.args[0] for call in send.call_args_list]
    if errors := [reply["error"] for reply in replies if "error" in reply]:
        raise RuntimeError(f"The {widget._name} answered: {errors[0]}")
    return [reply["answer"] for reply in replies]
