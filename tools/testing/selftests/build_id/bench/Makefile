# SPDX-License-Identifier: GPL-2.0

TEST_GEN_PROGS_EXTENDED := bench
TEST_GEN_FILES := library.so nothing

OVERRIDE_TARGETS := 1
include ../../lib.mk
include ../common.mk

OBJECTS := $(patsubst %,$(OUTPUT)/%.o, \
	cost main overhead sampler scale share sizes workload worst writer)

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

EXTRA_CLEAN += $(OBJECTS)
