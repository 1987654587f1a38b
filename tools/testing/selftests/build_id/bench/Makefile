# SPDX-License-Identifier: GPL-2.0

TEST_GEN_PROGS_EXTENDED := bench
TEST_GEN_FILES := library.so nothing recorded

OVERRIDE_TARGETS := 1
include ../../lib.mk
include ../common.mk

OBJECTS := $(patsubst %,$(OUTPUT)/%.o, \
	cost main overhead sampler scale scene share sizes workload worst writer)

$(OBJECTS): $(OUTPUT)/%.o: %.c $(wildcard *.h progs/*.h) $(LIB_HEADERS) $(OUTPUT)/sample.skel.h
	$(call msg,CC,,$@)
	$(Q)$(CC) $(CFLAGS) -c $< -o $@

$(OUTPUT)/bench: $(OBJECTS) $(LIB_OBJECTS)
	$(call msg,LINK,,$@)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) $^ $(BUILD_ID_LDLIBS) -o $@

# workload.c replaces this ID in each copy of the library.
$(OUTPUT)/library.so: $(OUTPUT)/lib/chain_$(MACHINE).o
	$(call msg,LINK,,$@)
	$(Q)$(CC) $(LDFLAGS) -shared \
		-Wl,--build-id=0x5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a5a $< -o $@

$(OUTPUT)/nothing: nothing.c
	$(call msg,CC,,$@)
	$(Q)$(CC) $(CFLAGS) $(LDFLAGS) -static -Wl,--build-id $< -o $@

# Recorded once, on the build machine, so that every kernel is given the same stacks.
$(OUTPUT)/recorder.so: real/recorder.c
	$(call msg,CC,,$@)
	$(Q)$(CLANG) -O2 -Wall -fPIC -shared $< -o $@

$(OUTPUT)/recorded: real/record.py $(OUTPUT)/recorder.so
	$(call msg,GEN,,$@)
	$(Q)$(RM) -r $@
	$(Q)python3 $^ $@/python3 python3 -m pydoc asyncio decimal json sqlite3 ssl
	$(Q)python3 $^ $@/clang $(CLANG) -O2 -g -S -o - real/recorder.c

EXTRA_CLEAN += $(OBJECTS) $(OUTPUT)/recorder.so
