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

.PHONY: help vm build

help: ## List the targets and settings
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 18
	@echo
	@cat mk/settings.txt

vm: ## Build what is out of date, boot, and run CMD='...' as root (or a shell)
	@scripts/vm

build: ## Build the kernel, the selftests and bidprof without booting
	@$(TOOL) python3 -m harness build

include $(sort $(wildcard mk/*.mk))
