# SPDX-License-Identifier: GPL-2.0
#
# The profiler. KERNEL= chooses the guest for the targets that boot one.

BIDPROF := tools/bidprof
BIDPROF_CARGO := $(TOOL) python3 -m harness.bidprof cargo
BIDPROF_FUZZ_SECONDS ?= 300

.PHONY: bidprof bidprof-deb bidprof-demo test-bidprof test-bidprof-install \
	test-bidprof-speedscope test-bidprof-slow test-bidprof-jcmd test-bidprof-collector \
	test-bidprof-runtimes test-bidprof-services test-bidprof-pythons bench-bidprof fuzz-bidprof

bidprof: ## Build the profiler as out/bidprof
	@$(TOOL) python3 -m harness.bidprof export

bidprof-deb: ## Build a Debian package of the profiler in out/
	@PACKAGES=bidprof-deb $(TOOL) python3 $(BIDPROF)/packaging/build_deb.py

bidprof-demo: ## Profile a Python script, delete it and its python3, and then draw out/flame.svg
	@mkdir -p out
	@SHARE=out scripts/vm '"$$REPO"/$(BIDPROF)/examples/demo.sh'

test-bidprof: ## Test the profiler: alone, in a browser and in a guest
	@$(BIDPROF_CARGO) test --release --locked
	@PACKAGES='browser debug-data' $(TOOL) pytest -q tests/bidprof

test-bidprof-slow: ## Record node, kernel modules, 4,000 libraries and a storm of forks, and push
	@PACKAGES=node $(TOOL) pytest -q tests/bidprof/slow/test_record_slow.py tests/bidprof/slow/test_push_slow.py \
		tests/bidprof/slow/test_plugins.py

test-bidprof-collector: ## Push to the OpenTelemetry Collector's receiver, built from Debian sid
	@PACKAGES=collector $(TOOL) pytest -q tests/bidprof/collector/check_collector.py

test-bidprof-jcmd: ## Name Java's methods by maps from jcmd and from its exit
	@PACKAGES=java $(TOOL) pytest -q tests/bidprof/slow/test_jcmd.py

test-bidprof-runtimes: ## Count whole, gapped and false stacks of Java, node, musl, libzstd and GMP
	@PACKAGES=runtimes $(TOOL) pytest -q tests/bidprof/slow/test_runtimes.py

test-bidprof-services: ## Compare six programs' stacks with eu-stack's, and profile PostgreSQL in wall time
	@PACKAGES='elfutils services' $(TOOL) pytest -q -s tests/bidprof/slow/test_services.py

test-bidprof-pythons: $(addprefix out/pythons/,3.10 3.11 3.12 3.13 3.14 3.14t) ## Test Python's frames on conda-forge's builds (needs micromamba)
	@$(TOOL) pytest -q -s tests/bidprof/slow/test_pythons.py

out/pythons/%:
	@command -v micromamba >/dev/null || \
		{ echo 'error: micromamba is missing: see https://mamba.readthedocs.io.' >&2; exit 1; }
	micromamba create -q -y --always-copy -p $(abspath $@) --override-channels -c conda-forge \
		$(if $(filter %t,$*),python-freethreading=$(*:t=),python=$*)

test-bidprof-speedscope: ## Open the profiler's timelines in speedscope, which it fetches with npm
	@PACKAGES='browser npm' $(TOOL) pytest -q tests/bidprof/speedscope/check_timeline.py

test-bidprof-install: ## Install the profiler with cargo and from its package, and use both
	@PACKAGES=bidprof-deb $(TOOL) python3 tests/bidprof/install/check.py

bench-bidprof: ## Measure the profiler beside perf, py-spy and eu-stack, always on, and on millions of samples
	@$(TOOL) python3 tests/bidprof/bench/versus_dwarf.py
	@$(TOOL) python3 tests/bidprof/bench/versus_perf.py
	@$(TOOL) python3 tests/bidprof/bench/versus_py_spy.py
	@$(TOOL) python3 tests/bidprof/bench/always_on.py
	@$(TOOL) python3 tests/bidprof/bench/rings.py
	@PACKAGES=elfutils $(TOOL) python3 tests/bidprof/bench/thread_stacks.py
	@$(TOOL) python3 tests/bidprof/scale.py

# With the host's cargo, since Debian 13 has no cargo-fuzz. The reader has no
# `unsafe`, so a sanitizer would only slow it down.
fuzz-bidprof: ## Fuzz the reader of recordings for BIDPROF_FUZZ_SECONDS=300 (needs cargo-fuzz)
	@cargo fuzz --version >/dev/null 2>&1 || \
		{ echo 'error: cargo-fuzz is missing: run `cargo install --locked cargo-fuzz`.' >&2; exit 1; }
	@mkdir -p out/fuzz-bidprof/corpus
	cargo fuzz run --fuzz-dir $(BIDPROF)/fuzz --target-dir out/fuzz-bidprof/target \
		--sanitizer none --debug-assertions reader out/fuzz-bidprof/corpus -- \
		-max_total_time=$(BIDPROF_FUZZ_SECONDS) -timeout=60 -print_final_stats=1 \
		-artifact_prefix=out/fuzz-bidprof/
