"""Train the widgets' small models again, in place: ``make toy-models``."""

from cpo_tutorial import run, save_model
from cpo_tutorial._support.files import write_json
from cpo_tutorial.recorded.checkpoints import FOLDER, TOY_MODELS
from cpo_tutorial.running.provenance import provenance

for name, (folder, settings) in TOY_MODELS.items():
    result = run("birds", **settings)
    # Half precision halves the files, and is what a web page is given anyway.
    save_model(result.model.half(), FOLDER / folder, overwrite=True)
    write_json(FOLDER / folder / "settings.json", result.settings.as_dict())
    write_json(FOLDER / folder / "metrics.json", result.metrics | provenance())
    print(f"{name}: task accuracy {result.metrics['task_accuracy']:.3f}")
