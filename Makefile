# `make demo` and `make demo-shell` take BOARDS=FILE.xml, a recording, or REAL=1 for the machine's own.
BOARDS ?= $(if $(filter-out 0,$(REAL)),real,4)
# The Debian release that `make test-system` boots, if not this machine's.
export SUITE
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PYTHON := target/python/bin
SCRIPTS := .ci/run etc/remove-from-pam $(addprefix etc/deb/,postinst prerm postrm) \
	$(wildcard etc/*.sh etc/*/*.sh tests/*.sh tests/*/*.sh)
export BUILD := $(or $(CARGO_TARGET_DIR),target)/release
DEBUG := $(dir $(BUILD))debug
RELEASE := cargo build --release --workspace --locked \
	--exclude gpulock-simulation --exclude gpulock-traces --exclude gpulock-trials

# Only the end-to-end tests run as root, and nothing is compiled as root on another's behalf.
E2E := cargo test --workspace --locked --test e2e \
	$(if $(SUDO),--config 'target."cfg(unix)".runner="sudo --preserve-env=SUITE"')

.PHONY: build deb rpm install uninstall demo demo-shell test test-world test-system test-released test-vm \
	test-python2 test-libcuda test-apptainer day replay lint lint-page check-gpu trials bench bench-schedule simulate mutants soak fuzz
.NOTPARALLEL:

build:
	@! command -v apt-get >/dev/null || tests/setup.sh build
	$(RELEASE)

deb rpm: build
	etc/$@/build.sh

# With DESTDIR or PREFIX it only lays out the files, for packagers. Without, it goes by the package.
ifeq ($(DESTDIR)$(PREFIX),)
install:
	@etc/deb/install.sh
else
install:
	$(if $(shell command -v cargo),$(RELEASE))
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' PAMDIR='$(PAMDIR)' etc/install.sh
endif

uninstall:
	apt-get -y purge gpulock

# The demo needs no optimised build, which takes three times as long.
demo demo-shell:
	@tests/setup.sh build world
	cargo build --workspace --locked
	@$(SUDO) tests/world/enter-demo.sh $(DEBUG) $(if $(filter demo,$@),play,shell) '$(BOARDS)'

# `make test-world ONLY=login` runs the tests whose names have that word.
test: simulate test-world test-system test-released

test-world:
	@tests/setup.sh build python hub axe world lab
	cargo build --workspace --locked
	cargo test --workspace --locked --exclude gpulock-tests -- $(ONLY)
	@# The end-to-end tests wait for much of their time, so more run at once than there are cores.
	$(E2E) -- --test-threads $$(($$(nproc) + 2)) --skip system:: --skip released:: $(ONLY)

test-system: deb rpm
	@tests/setup.sh system $(if $(SUITE),,slurm)
	$(E2E) -- --test-threads $$(($$(nproc) + 1)) \
		$(or $(addprefix system::,$(ONLY)),system:: --skip system::upgrade:: $(if $(SUITE),--skip system::slurm::))

# Apart from the two above, which therefore also run in a tree that lacks the released commit.
test-released: deb
	@tests/setup.sh released world system
	cargo build --workspace --locked
	$(E2E) -- $(or $(ONLY),released:: system::upgrade::)

# Apart from `make test`, because an emulated processor is slow.
test-vm: deb
	@tests/setup.sh system vm
	@$(SUDO) env BUILD=$(BUILD) tests/vm/run.sh

# Apart from `make test`, because it plays in real time.
day: deb
	@tests/setup.sh released system
	$(patsubst e2e,day,$(E2E)) -- $(or $(MINUTES),30)

replay:
	@tests/setup.sh build world
	cargo build --workspace --locked
	@$(SUDO) tests/gpu/replay.sh $(DEBUG) '$(RECORDINGS)'

# Apart from `make test`, because no current Debian or Ubuntu has the interpreter.
test-python2:
	@tests/setup.sh build python world python2
	cargo build --workspace --locked
	$(E2E) -- --ignored python_2

test-libcuda:
	@tests/setup.sh build world libcuda
	cargo build --workspace --locked
	$(E2E) -- --ignored real_libcuda

test-apptainer: deb
	@tests/setup.sh system apptainer
	$(E2E) -- --ignored in_apptainer

trials: build
	cargo build --release --locked --package gpulock-trials

# `make bench ONLY="pam read"` runs some of its parts. These need the booted system.
BOOTED := jobs docker
bench: trials
ifneq ($(filter-out $(BOOTED),$(or $(ONLY),all)),)
	@tests/setup.sh python world peers
	@$(SUDO) tests/trials/run.sh $(BUILD) bench $(filter-out $(BOOTED),$(ONLY))
endif
ifneq ($(filter $(BOOTED),$(or $(ONLY),$(BOOTED))),)
	etc/deb/build.sh
	@tests/setup.sh system slurm
	$(foreach part,$(filter $(BOOTED),$(or $(ONLY),$(BOOTED))),$(patsubst e2e,bench-$(part),$(E2E)) &&) true
endif

bench-schedule:
	@tests/setup.sh build
	cargo run --release --locked --quiet --package gpulock-traces -- '$(TRACES)' $(SEED)

# `make simulate SEED=7 TRACE=1` prints one seed's day.
simulate:
	@tests/setup.sh build
	cargo run --profile soak --locked --quiet --package gpulock-simulation -- --seed $(or $(SEED),1) \
		--seeds $(or $(SEEDS),$(if $(SEED),1,60)) --days $(or $(DAYS),1) $(if $(TRACE),--trace)

mutants:
	@tests/setup.sh build
	python3 tests/simulation/mutants.py

soak: trials
	@tests/setup.sh world
	@$(SUDO) tests/trials/run.sh $(BUILD) soak $(or $(SEED),1) $(or $(OPERATIONS),100000) $(or $(KILLS),1000)

# Each target runs for TIME seconds. The code under test has no `unsafe`, so no sanitizer is needed,
# and with it no nightly compiler.
fuzz:
	@tests/setup.sh build fuzz
	for target in $(or $(ONLY),protocol values scripts config docker); do \
		mkdir -p target/fuzz/corpus/$$target && \
		target/fuzz/bin/cargo-fuzz run --sanitizer none --debug-assertions --target-dir target/fuzz \
			$$target target/fuzz/corpus/$$target fuzz/seeds/$$target -- \
			-max_total_time=$(or $(TIME),60) -timeout=5 || exit; \
	done

lint:
	@tests/setup.sh build python lint
	cargo fmt --all --check
	rustfmt --check --edition 2024 fuzz/targets/*.rs
	cargo clippy --workspace --all-targets --test bench-docker --test bench-jobs --test day --locked -- -D warnings
	@# The ledger's folders depend one way: the model, the rules, the forecast, the views.
	! grep -rnE 'crate::(ledger|batch|schedule|calendar|lifecycle|forecast|view)' ledger/src/model
	! grep -rnE 'crate::(forecast|view)' ledger/src --exclude-dir=forecast --exclude-dir=view
	! grep -rn 'crate::view' ledger/src/forecast
	@# A message has its commands in single quotes.
	! grep -rn '`' ledger/src/view gpulock/src/tips.rs | grep -vE '^[^ ]+ *//'
	shellcheck -x $(SCRIPTS)
	$(PYTHON)/ruff check etc tests
	$(PYTHON)/ruff format --check etc tests
	$(PYTHON)/mypy --strict tests/gpu tests/trials/check.py tests/bench-jobs/measure.py etc/python/gpu_lock.py
	$(PYTHON)/mypy --strict tests/day tests/vm tests/simulation/mutants.py
	luacheck --quiet etc/lua

# Apart from `make lint`, because it needs Node.js.
lint-page:
	npx --yes @biomejs/biome@2.6.11 lint --error-on-warnings $(wildcard gpulock/src/serve/page/*.js gpulock/src/serve/page/*.css)

# Without Rust, this uses a target/release that was built elsewhere. LIMITS=1 adds the part that sets a limit on memory.
check-gpu: $(if $(shell command -v cargo),build)
	python3 tests/gpu/check_gpu.py $(if $(LIMITS),--memory-limits) $(BUILD) $(or $(REPORT),$(dir $(BUILD))check-gpu.xml)
