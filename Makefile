# `make demo REAL=1` and `make demo-shell REAL=1` use the machine's own boards.
BOARDS := $(if $(filter-out 0,$(REAL)),real,simulated)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
TARGET := $(or $(CARGO_TARGET_DIR),target)
PYTHON := target/python/bin
SCRIPTS := .ci/run tests/setup.sh $(wildcard tests/world/*.sh)

.PHONY: build demo demo-shell test lint check-gpu

build:
	@tests/setup.sh build
	cargo build --release --workspace --locked

demo demo-shell: build
	@tests/setup.sh world
	@$(SUDO) tests/world/enter.sh $(TARGET)/release \
		bash /run/world/scripts/demo.sh $(if $(filter demo,$@),play,shell) $(BOARDS)

# Only the end-to-end tests run as root, and nothing is compiled as root on another's behalf.
# `make test ONLY=login` runs those whose names have that word.
test:
	@tests/setup.sh build python world
	cargo build --workspace --locked
	cargo test --workspace --locked --exclude gpulock-tests -- $(ONLY)
	cargo test --workspace --locked --test e2e \
		$(if $(SUDO),--config 'target."cfg(unix)".runner="sudo"') -- $(ONLY)

lint:
	@tests/setup.sh build python lint
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	shellcheck $(SCRIPTS)
	$(PYTHON)/ruff check tests
	$(PYTHON)/ruff format --check tests
	$(PYTHON)/mypy --strict tests/gpu

# Without Rust, this uses a target/release that was built elsewhere.
check-gpu: $(if $(shell command -v cargo),build)
	python3 tests/gpu/check_gpu.py $(TARGET)/release
