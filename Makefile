# Each target installs what it needs (scripts/setup.sh). Build output goes to ~/.cache/derivant/target, or to
# CARGO_TARGET_DIR. TypeScript runs on V8 where its archive can be had; set ENGINE=v8 or ENGINE=quickjs to choose.
SHELL := bash
env := source scripts/env.sh &&
# `install`, `demo` and `bench` take the programs of this target: build or optimize.
BUILD ?= build
programs = $$CARGO_TARGET_DIR/$(if $(filter optimize,$(BUILD)),optimized/bin,release)
built = $(env) PATH=$(programs):$$CARGO_TARGET_DIR/release:$$PATH
PREFIX ?= $(HOME)/.local
PORT ?= 9092
# The tests mostly wait for servers.
export RUST_TEST_THREADS ?= 4

.PHONY: help build optimize install dist demo test chaos views simulate fuzz lint bench kafka

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-8s %s\n", $$1, $$2 }'

build: ## Build derivant for release
	@scripts/setup.sh build
	@$(env) cargo build --release --locked $$(engine)

optimize: ## Build it twice, the second time for what the first did in the benchmarks
	@scripts/setup.sh optimize
	@scripts/optimize.sh

install: $(BUILD) ## Install it in PREFIX/bin (~/.local/bin)
	@install -d "$(PREFIX)/bin"
	@$(env) install "$(programs)"/derivant{,-python} "$(PREFIX)/bin"
	@echo "Installed $(PREFIX)/bin/derivant"

dist: optimize ## Pack it as a release archive and a Python wheel, in dist/
	@scripts/setup.sh dist
	@$(env) scripts/dist.sh "$$CARGO_TARGET_DIR/optimized/bin"

demo: $(BUILD) ## Run a small pipeline, with no broker
	@$(built) examples/demo/run.sh

test: ## Run the tests, on real Kafka and PostgreSQL; TEST=word runs some
	@scripts/setup.sh test
	@$(env) cargo test --workspace --locked --no-fail-fast $$(engine) -- $(TEST)
ifndef TEST
	@$(env) cargo build --workspace --locked $$(engine)
	@$(env) PATH=$$CARGO_TARGET_DIR/debug:$$PATH bench/run.sh throughput --answers-only --events 2000 \
		--round-trip 1 --engines sql typescript python
endif

chaos: ## Inject FAULTS (200) faults into a cluster, and check its output; SEED repeats a run
	@scripts/setup.sh test
	@$(env) cargo test --workspace --test system --locked $$(engine) -- --ignored --nocapture chaos::

views: ## Check generated views against SQLite, with crashes, for MINUTES (5); SEED repeats one catalog
	@scripts/setup.sh build
	@$(env) cargo test --workspace --test system --locked $$(engine) -- --ignored --nocapture generated_views::

simulate: ## Run the runtime's simulation for SEEDS (100,000) seeds; SEED repeats one
	@scripts/setup.sh build
	@$(env) cargo test --release --locked -p derivant -p derivant-runtime --lib $$(engine) -- --ignored simulation::

fuzz: ## Fuzz each parser and decoder; ARGS are seconds for each (30), then targets
	@scripts/setup.sh build
	@scripts/fuzz.sh $(ARGS)

lint: ## Check formatting, lints and types
	@scripts/setup.sh lint
	@$(env) cargo fmt --all --check
	@$(env) cargo clippy --workspace --all-targets --locked $$(engine) -- -D warnings
	@$(env) ruff check --no-cache && deno lint && actionlint
	@$(env) cargo build --workspace --locked $$(engine)
	@$(env) PATH=$$CARGO_TARGET_DIR/debug:$$PATH scripts/check-types.sh

bench: $(BUILD) ## Run every benchmark, or one: ARGS=latency (see bench/run.sh)
	@scripts/setup.sh bench
	@$(env) cargo build --release --locked $$(engine) -p derivant -p derivant-bench-data
	@$(built) bench/run.sh $(ARGS)

kafka: ## Run Apache Kafka on 127.0.0.1:PORT (9092) until Ctrl-C
	@scripts/setup.sh kafka
	@$(env) scripts/kafka.sh "$$cache/kafka-data-$(PORT)" $(PORT)
