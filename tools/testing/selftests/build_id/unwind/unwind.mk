# SPDX-License-Identifier: GPL-2.0
#
# The unwinder's programs.

UNWIND_OBJECTS := $(OUTPUT)/unwind/sampler.o $(OUTPUT)/unwind/visit.o
UNWIND_HEADERS := $(wildcard unwind/*.h) $(LIB_HEADERS)
EXTRA_CLEAN += $(OUTPUT)/unwind/*.o

$(OUTPUT)/unwind/%.o: unwind/%.c $(UNWIND_HEADERS) $(OUTPUT)/unwind.skel.h
	$(call msg,CC,,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) -c $< -o $@

$(filter $(OUTPUT)/unwind_%,$(TEST_GEN_PROGS)): $(UNWIND_OBJECTS) $(OUTPUT)/unwind/library.o
$(OUTPUT)/unwind_frames_test: $(OUTPUT)/unwind/jit.o
$(OUTPUT)/unwind_step_test: $(OUTPUT)/unwind/stepper.o $(OUTPUT)/unwind/jit.o
$(OUTPUT)/unwind_tasks_test: $(OUTPUT)/unwind/jit.o $(OUTPUT)/iter_stack.skel.h
$(OUTPUT)/unwind_tasks_test $(OUTPUT)/unwind_task_stress: $(OUTPUT)/unwind/task_stack.o

$(OUTPUT)/unwind/bench.o: $(OUTPUT)/iter_stack.skel.h
$(OUTPUT)/unwind_stress: $(OUTPUT)/unwind/library.o $(TEST_OBJECTS)
$(OUTPUT)/unwind_bench $(OUTPUT)/unwind_compare: $(OUTPUT)/unwind/programs.o
$(addprefix $(OUTPUT)/,unwind_bench unwind_compare unwind_stress unwind_task_stress): \
		$(OUTPUT)/unwind_%: $(OUTPUT)/unwind/%.o $(UNWIND_OBJECTS) $(LIB_OBJECTS)
	$(LINK_PROGRAM)

$(OUTPUT)/unwind_compare: BUILD_ID_LDLIBS += -ldw
