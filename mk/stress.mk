# SPDX-License-Identifier: GPL-2.0

STRESS_SECONDS ?= 600

.PHONY: stress

# Unwinding follows, for half as long, and other tasks' stacks for a fifth.
# The guest gets more time, to boot and to look for leaks.
stress: export STRESS_SECONDS := $(value STRESS_SECONDS)
stress: ## Check every sampled frame while mappings, files and CPUs change (STRESS_SECONDS=600)
	@case "$$STRESS_SECONDS" in '' | 0* | *[!0-9]*) \
		echo "error: STRESS_SECONDS=$$STRESS_SECONDS: expected a whole number above 0" >&2; \
		exit 1;; \
	esac; \
	TIMEOUT=$${TIMEOUT:-$$((2 * STRESS_SECONDS + 1200))} BUILD=$${BUILD:-kernel,selftests} \
		scripts/vm "\$$KSELFTEST/build_id/run_stress $$STRESS_SECONDS && \
			\$$KSELFTEST/build_id/unwind_stress $$(((STRESS_SECONDS + 1) / 2)) && \
			\$$KSELFTEST/build_id/unwind_task_stress $$(((STRESS_SECONDS + 4) / 5))"
