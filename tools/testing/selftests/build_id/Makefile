# SPDX-License-Identifier: GPL-2.0

TEST_GEN_PROGS := $(patsubst %.c,%,$(sort $(wildcard *_test.c)))
TEST_GEN_PROGS_EXTENDED := demo
TEST_GEN_PROGS_EXTENDED += run_stress
TEST_GEN_PROGS_EXTENDED += unwind_bench
TEST_GEN_PROGS_EXTENDED += unwind_stress
TEST_GEN_PROGS_EXTENDED += unwind_task_stress
# It needs libdw, and a distribution's programs to run.
ifneq ($(filter x86_64-%,$(shell $(CC) -dumpmachine)),)
TEST_GEN_PROGS_EXTENDED += unwind_compare
endif
TEST_GEN_FILES := data

OVERRIDE_TARGETS := 1
include ../lib.mk
include common.mk
include fixtures/fixtures.mk
include fixtures/linkers.mk
include fixtures/cache.mk

TEST_OBJECTS := $(LIB_OBJECTS) $(patsubst %,$(OUTPUT)/lib/%.o, \
	capture fixture frames fuse other pinned runner)

$(OUTPUT)/lib/capture.o: $(OUTPUT)/capture.skel.h
$(OUTPUT)/kfunc_test: $(OUTPUT)/container.skel.h $(OUTPUT)/kfunc.skel.h $(OUTPUT)/vma_fields.skel.h
$(OUTPUT)/remember_test: $(OUTPUT)/remember.skel.h
$(OUTPUT)/regressions_test: $(OUTPUT)/rcu_depth.skel.h
$(OUTPUT)/tasks_test: $(OUTPUT)/tasks.skel.h

define LINK_PROGRAM
	$(call msg,CC,,$@)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $(filter %.o,$^) $(filter %.c,$^) $(BUILD_ID_LDLIBS) -o $@
endef

$(TEST_GEN_PROGS) $(OUTPUT)/demo: $(OUTPUT)/%: %.c $(TEST_OBJECTS) $(LIB_HEADERS)
	$(LINK_PROGRAM)

$(OUTPUT)/demo: | $(addprefix $(DATA)/,libworkload.so.truth workload-shared.truth)

include stress/stress.mk
include unwind/fixtures.mk
include unwind/unwind.mk

# The benchmarks are installed in bench/, but are not run as tests.
ifneq ($(wildcard bench/Makefile),)
BENCH_MAKE = $(MAKE) -C bench OUTPUT=$(OUTPUT)/bench

all: bench-all
install: bench-install
clean: bench-clean

bench-all bench-clean: bench-%:
	$(Q)mkdir -p $(OUTPUT)/bench
	$(Q)+$(BENCH_MAKE) $*

bench-install: bench-all
	$(Q)+$(BENCH_MAKE) INSTALL_PATH=$(INSTALL_PATH)/bench install

.PHONY: bench-all bench-install bench-clean
endif
