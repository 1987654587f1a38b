# SPDX-License-Identifier: GPL-2.0
#
# Checks that need no guest: the parser on the host, and the protocol models.

PARSER := tests/parser
PARSER_CARGO := $(TOOL) python3 -m harness.parser

FUZZ_SECONDS ?= 1200
FUZZ_TARGET ?= elf

.PHONY: test-parser test-readelf test-gimli test-code test-returns test-models fuzz

test-parser: ## Run the property tests of the ELF parser and of frame grouping
	@$(PARSER_CARGO) test --lib

test-readelf: ## Compare the parser with readelf on every ELF file in the toolchain
	@$(PARSER_CARGO) run --quiet --bin compare-readelf -- /etc /opt /usr /var/lib

# With arm64's root, if `make test ARCH=arm64` has unpacked it.
test-gimli: ## Compare the unwinder with gimli on every row of every ELF file in the toolchain
	@$(TOOL) sh -c 'python3 -m harness.parser run --quiet --release --bin compare-gimli -- \
		/opt /usr $$(ls -d "$$CACHE"/roots/arm64/usr 2>/dev/null)'

test-code: ## Compare the analysis of code that has no FDE with the FDEs of a few programs
	@$(TOOL) sh -c 'python3 -m harness.parser run --quiet --release --bin compare-code -- \
		/usr/bin/bash /usr/bin/git /usr/bin/zstd /usr/lib/x86_64-linux-gnu/libc.so.6 \
		$$(ls "$$CACHE"/roots/arm64/usr/bin/bash "$$CACHE"/roots/arm64/usr/lib/*/libc.so.6 2>/dev/null)'

test-returns: ## Compare walks through Go, Java, node, musl and assembly with the returns that follow
	@PACKAGES=runtimes $(TOOL) sh -c 'python3 -m harness.parser build --quiet --release \
		--bin compare-returns && $(PARSER)/workloads/run "$$CACHE"/build/parser/release/compare-returns'

test-models: ## Check the spin models, whole and with each step removed
	@$(TOOL) pytest -q tests/models

# With the host's cargo, since Debian 13 has no cargo-fuzz. The parser has no
# `unsafe`, so a sanitizer would only slow it down.
fuzz: ## Fuzz FUZZ_TARGET=elf or unwind for FUZZ_SECONDS=1200 (needs `cargo install --locked cargo-fuzz`)
	@cargo fuzz --version >/dev/null 2>&1 || \
		{ echo 'error: cargo-fuzz is missing: run `cargo install --locked cargo-fuzz`.' >&2; exit 1; }
	@$(PARSER_CARGO) run --quiet --bin seed-corpus -- out/fuzz/corpus
	cargo fuzz run --fuzz-dir $(PARSER)/fuzz --target-dir out/fuzz/target --sanitizer none \
		--debug-assertions $(FUZZ_TARGET) out/fuzz/corpus/$(FUZZ_TARGET) -- \
		-max_total_time=$(FUZZ_SECONDS) \
		-max_len=8192 -timeout=60 -print_final_stats=1 -artifact_prefix=out/fuzz/
