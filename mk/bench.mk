# SPDX-License-Identifier: GPL-2.0

.PHONY: bench

bench: ## Measure KERNEL beside stock; ONLY='shapes cost share writer worst unwind scale overhead sizes' picks
	@$(TOOL) python3 -m harness.bench --only "$${ONLY:-}" --against "$${AGAINST:-stock}"
