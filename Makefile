PYTHON ?= python3
BIN := .venv/bin
COLAB_PYTHON ?= $(shell python3.13 -V >/dev/null 2>&1 && echo python3.13 || echo $(PYTHON))
NOTEBOOKS ?= notebooks/*.ipynb
PORT ?= 8000
REHEARSALS := tests/machines/test_rehearsals.py

.PHONY: book setup test lint lab notebooks toy-models benchmarks test-colab address test-package test-notebooks
.PHONY: test-stand-in test-browser try-gpu serve

book: setup
	$(BIN)/jupyter-book build . --all --warningiserror --keep-going --quiet
	@echo "The book is in _build/html. To read it: make serve"

# From a file:// address, a browser neither downloads a notebook nor shows search excerpts.
serve: book
	$(BIN)/python -m http.server $(PORT) --bind 127.0.0.1 --directory _build/html

setup: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) -r requirements.txt
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# With --jobs, the package's tests start last, since they can fill every core until the end.
test: lint book
	$(MAKE) --old-file=book test-notebooks test-stand-in test-browser test-package

# The book comes first, because the tests of its links and its pages read it.
test-package: book
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --dist worksteal tests/ \
		--ignore $(REHEARSALS) --ignore tests/browser

test-browser: book
	$(BIN)/pytest tests/browser

test-notebooks: setup
	$(BIN)/pytest --nbval notebooks/ assignment/solution.ipynb

test-stand-in: setup
	$(BIN)/pytest $(REHEARSALS)

try-gpu: setup
	$(BIN)/python tests/machines/try_gpu.py

.venv-colab/installed: requirements-colab.txt pyproject.toml
	$(COLAB_PYTHON) -m venv .venv-colab
	.venv-colab/bin/python -m pip install --quiet -r requirements-colab.txt
	touch $@

test-colab: .venv-colab/installed
	.venv-colab/bin/pytest --noconftest tests/machines/test_widget_faces.py
	.venv-colab/bin/pytest --nbval $(NOTEBOOKS)

address: setup
	$(BIN)/python book/_ext/repository.py

lab: setup
	$(BIN)/jupyter lab notebooks/

notebooks: setup
	TQDM_DISABLE=1 CPO_SMALL=1 CPO_DEVICE=cpu \
		$(BIN)/jupyter nbconvert --to notebook --execute --inplace \
		--ExecutePreprocessor.record_timing=False --ExecutePreprocessor.store_widget_state=False \
		$(NOTEBOOKS)
	$(BIN)/python book/detach_widgets.py $(NOTEBOOKS)

toy-models: setup
	$(BIN)/python book/train_toy_models.py

benchmarks: setup
	$(BIN)/python -m pip install --quiet -r benchmarks/requirements.txt
	for script in benchmarks/[a-z]*.py; do $(BIN)/python $$script || exit; done
