# SPDX-License-Identifier: GPL-2.0

.PHONY: test-elfutils

test-elfutils: ## Compare unwound stacks with elfutils' at random instructions of real programs
	@BUILD=$${BUILD:-kernel,selftests} scripts/vm '"$$KSELFTEST"/build_id/unwind_compare'
