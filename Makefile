# SPDX-License-Identifier: GPL-2.0
#
# Names the jobs; scripts/ does them. A `## text` after a target is its line in `make help`.

.DEFAULT_GOAL := help
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

# What the user typed reaches the scripts as it is, with no `$` expanded by make.
MAKEOVERRIDES :=
$(foreach name,CMD SHARE KSRC CONFIG KOPT CACHE, \
	$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

TOOL := scripts/in-toolchain

.PHONY: help demo test vm build lint series tree patches

help: ## List the targets and settings
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 18
	@echo
	@cat mk/settings.txt

demo: ## Boot the Rust kernel, resolve a stack, draw out/flame.svg and find a deadlock
	@mkdir -p out
	@SHARE=out LEAN=1 $(TOOL) python3 -m harness demo
	@echo 'The flame graph is in out/flame.svg'

test: ## Run the test suites; ONLY='kselftests doctests ...' picks some
	@PACKAGES='browser debug-data' $(TOOL) python3 -m harness.suites --only "$${ONLY:-}"

vm: ## Build what is out of date, boot, and run CMD='...' as root (or a shell)
	@scripts/vm

build: ## Build the kernel, the selftests and bidprof without booting
	@$(TOOL) python3 -m harness build

lint: ## Run the linters; ONLY='checkpatch clippy ...' picks some
	@$(TOOL) python3 -m harness.lint --only "$${ONLY:-}"

series: ## Write the patches to out/series, whole and part by part, for `git am`
	@$(TOOL) python3 -m harness.series

tree: ## Make out/linux, a git tree of the kernel with one commit for each patch
	@$(TOOL) python3 -m harness.tree export

patches: ## Write patches/ and the new files back from the commits in out/linux
	@$(TOOL) python3 -m harness.tree import

include $(sort $(wildcard mk/*.mk))
