# SPDX-License-Identifier: GPL-2.0
#
# Packaging the kernel, and the slow checks that a series gets before it is sent.

.PHONY: deb test-deb compat test-releases test-patches test-configs test-docs

RUNNING_CONFIG = $(wildcard /boot/config-$(shell uname -r))

deb: ## Package the kernel in out/, from CONFIG=file (default: the running kernel's) plus ours
	@CONFIG="$${CONFIG:-$(RUNNING_CONFIG)}" PACKAGES=deb $(TOOL) python3 -m harness.deb

test-deb: ## Package a kernel, boot it from the package, and run the kselftests
	@PACKAGES=deb $(TOOL) python3 tests/deb/check.py

compat: ## Run upstream's tests, perf and bpftrace on stock and on KERNEL
	@PACKAGES=compat $(TOOL) python3 -m harness.compat

test-releases: ## `git am` the series on each unpatched release from 7.3.11 on that Debian's mirror has
	@$(TOOL) python3 -m harness.releases

test-patches: ## Build a small kernel after each patch; ONLY='5 6' picks some
	@$(TOOL) python3 -m harness.matrix patches --only "$${ONLY:-}"

test-configs: ## Build it with options off; ONLY='no-unwinder no-cache c-lookup no-rust no-bpf one-cpu'
	@$(TOOL) python3 -m harness.matrix configs --only "$${ONLY:-}"

test-docs: ## Run the kernel's rustfmtcheck, rustdoc and htmldocs
	@PACKAGES=docs $(TOOL) python3 -m harness.lint --only 'rustfmtcheck rustdoc htmldocs'
