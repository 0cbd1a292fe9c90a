# Each target sets up what it needs in $(VENV). Only Python 3.11 or later, make and a C compiler are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PINS := .ci/constraints.txt
UV := $(BIN)/uv --system-certs
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraints $(PINS) --build-constraints $(PINS)
# xgboost-cpu exists for Linux and Windows; elsewhere the plain package is small already.
XGBOOST := $(if $(filter Linux,$(shell uname)),--excludes .ci/replaced.txt xgboost-cpu)
C_FILES := $(wildcard screening_plugins/native/*/*.[ch])
NATIVE := $(C_FILES) screening_plugins/native/_build.py setup.py
# One thread for each test process, or the libraries' thread pools fight over the cores.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# A test that hangs fails after five minutes, with its stack.
# Workers that take neighbouring tests share a file's fixtures.
PYTEST := -m pytest -q -n logical --maxprocesses 4 --dist worksteal \
	-o faulthandler_timeout=300 -o faulthandler_exit_on_timeout=true
HOST_TESTS := compat_tests/hosts compat_tests/exports compat_tests/conjunctions/test_rules_in_hosts.py
OLDEST_TESTS := $(HOST_TESTS) $(addprefix compat_tests/,native/test_platform.py data features estimators compare)
NEWEST := $(VENV)-newest
OLDEST := $(VENV)-oldest
# Another build of the C goes into a copy, so that the checkout keeps its ordinary one.
COPIED := $(shell find screening_plugins compat_tests -name '*.py') $(NATIVE)
build_copy = rm -rf $(@D) && mkdir -p $(@D) && \
	cp -R screening_plugins compat_tests benchmarks docs pyproject.toml setup.py README.md LICENSE $(@D) && \
	cd $(@D) && $(1) setup.py -q build_ext --inplace --force && touch $(@F)
# uv compiles no bytecode, so without a cache every new process would compile pandas and SciPy again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo environments test test-hosts test-newest test-oldest test-spark test-sql test-gpu test-sanitized test-packaging lint format docs pins clean

demo: $(VENV)/.package
	$(BIN)/screening-plugins compare $(ARGS)

# All that .ci/run needs, which `make -j` sets up side by side.
environments: $(VENV)/.tests $(VENV)/.triton $(NEWEST)/.tests build/oldest/.built build/sanitized/.built

test: $(VENV)/.tests $(VENV)/.triton
	$(ONE_THREAD) $(BIN)/python $(PYTEST) $(ARGS)

test-hosts: $(VENV)/.tests
	$(ONE_THREAD) $(BIN)/python $(PYTEST) $(HOST_TESTS) $(ARGS)

# The C is the one that $(PYTHON) built, which tests the stable ABI too.
test-newest: $(NEWEST)/.tests $(VENV)/.package
	$(ONE_THREAD) PYTHONPATH="$(CURDIR)" $(NEWEST)/bin/python $(PYTEST) compat_tests/native/test_platform.py $(HOST_TESTS) $(ARGS)

test-oldest: build/oldest/.built
	cd build/oldest && $(ONE_THREAD) "$(abspath $(OLDEST))/bin/python" $(PYTEST) $(OLDEST_TESTS) $(ARGS)

test-spark: $(VENV)/.spark
	$(ONE_THREAD) JAVA_HOME="$(CURDIR)/build/java/lib/jvm" $(BIN)/python -m pytest -q -m spark compat_tests/spark $(ARGS)

# Needs Debian's postgresql and mariadb-server. The tests start their own servers, on Unix sockets.
test-sql: $(VENV)/.tests
	$(INSTALL) --group servers
	$(ONE_THREAD) $(BIN)/python -m pytest -q -m servers $(ARGS)

# An interpreter that has torch already is used as it is, with no network. Otherwise the target makes an
# environment of its own, since it needs the CUDA builds of torch and XGBoost.
HAS_TORCH = $(shell $(PYTHON) -c 'from importlib.util import find_spec; print("yes" if find_spec("torch") else "")')
GPU_PYTHON = $(if $(HAS_TORCH),$(PYTHON),$(VENV)-gpu/bin/python)
test-gpu:
	$(if $(HAS_TORCH),,$(MAKE) $(VENV)-gpu/.cuda VENV=$(VENV)-gpu)
	$(GPU_PYTHON) setup.py --quiet build_ext --inplace
	SCREENING_TEST_DEVICE=cuda $(GPU_PYTHON) -m pytest compat_tests/kernels compat_tests/hosts/test_parity.py $(ARGS)

# Python itself never frees everything: no leak check.
test-sanitized: $(VENV)/.tests build/sanitized/.built
	cd build/sanitized && LD_PRELOAD=$$($(CC) -print-file-name=libasan.so) ASAN_OPTIONS=detect_leaks=0 \
		$(ONE_THREAD) "$(abspath $(BIN))/python" $(PYTEST) -m native $$(grep -rl --include='test_*.py' mark.native compat_tests)

test-packaging: $(VENV)/.tests
	$(ONE_THREAD) $(BIN)/python -m pytest -q -m packaging compat_tests/project/test_packaging.py $(ARGS)

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(C_FILES)
	$(BIN)/mypy

format: $(VENV)/.tests
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(C_FILES)

docs: $(VENV)/.package
	$(BIN)/python docs/make_api.py

pins: $(VENV)/.uv
	echo xgboost-cpu | $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate --upgrade \
		pyproject.toml - --extra all --group test --group recipes --group lint --group spark --group servers --output-file $(PINS)

clean:
	rm -rf $(VENV) $(VENV)-* build dist *.egg-info screening_plugins/native/*.so

$(VENV)/.uv:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv==0.13.15
	@touch $@

$(VENV)/.package: $(VENV)/.uv pyproject.toml $(PINS) $(NATIVE)
	$(INSTALL) $(XGBOOST) --editable '.[compare]' --reinstall-package screening-plugins
	@touch $@

$(VENV)/.tests: $(VENV)/.package
	$(INSTALL) --requirements pyproject.toml --extra all --group test --group recipes --group lint
	@touch $@

$(VENV)/.spark: $(VENV)/.package
	micromamba create --quiet --yes --prefix "$(CURDIR)/build/java" --channel conda-forge openjdk=17
	$(INSTALL) --group spark
	@touch $@

# CatBoost has no wheels for a later Python.
$(NEWEST)/.tests: $(VENV)/.uv pyproject.toml $(PINS)
	micromamba create --quiet --yes --prefix "$(abspath $(NEWEST))" --channel conda-forge python=3.14
	echo nvidia-nccl-cu13 | $(UV) pip install --quiet --python $(NEWEST)/bin/python --constraints $(PINS) --excludes - \
		--requirements pyproject.toml --extra xgboost --extra lightgbm --extra catboost --extra dask --group test
	@touch $@

# The lowest version of all that pyproject.toml declares, but torch and Triton. Only the tools keep their pins.
$(OLDEST)/.tests: $(VENV)/.uv pyproject.toml $(PINS)
	micromamba create --quiet --yes --prefix "$(abspath $(OLDEST))" --channel conda-forge python=3.11 clang=14
	echo nvidia-nccl-cu12 | $(UV) pip install --quiet --python $(OLDEST)/bin/python --resolution lowest-direct --excludes - \
		--requirements pyproject.toml --extra all --reinstall $$(grep -o 'setuptools>=[0-9.]*' pyproject.toml)
	grep -E '^(pytest|hypothesis|polars|duckdb|onnxruntime)' $(PINS) | \
		$(UV) pip install --quiet --python $(OLDEST)/bin/python --constraints - --group test onnxruntime
	@touch $@

build/oldest/.built: $(COPIED) | $(OLDEST)/.tests
	$(call build_copy,CC="$(abspath $(OLDEST))/bin/clang" "$(abspath $(OLDEST))/bin/python")

build/sanitized/.built: $(COPIED) | $(VENV)/.tests
	$(call build_copy,SCREENING_PLUGINS_SANITIZE=1 "$(abspath $(BIN))/python")

# pip, unlike uv, follows the machine's own configuration, which can offer torch's far smaller CPU build.
$(VENV)/.triton: | $(VENV)/.tests
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0
	$(INSTALL) triton==3.9.0
	@touch $@

$(VENV)/.cuda: $(VENV)/.uv pyproject.toml
	$(INSTALL) --requirements pyproject.toml --extra triton --extra xgboost --extra lightgbm --group test torch==2.13.0
	@touch $@
