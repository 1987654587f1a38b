# SPDX-License-Identifier: GPL-2.0

.PHONY: bench bench-parts

bench: ## Measure KERNEL beside stock; ONLY='shapes cost share writer worst unwind scale overhead sizes' picks
	@$(TOOL) python3 -m harness.bench --only "$${ONLY:-}" --against "$${AGAINST:-stock}"

bench-parts: ## Measure what each part costs a kernel that never profiles; ONLY='0 1' picks (0 is stock)
	@$(TOOL) python3 -m harness.bench_parts --only "$${ONLY:-}"
