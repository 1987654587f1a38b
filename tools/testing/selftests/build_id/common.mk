# SPDX-License-Identifier: GPL-2.0
#
# Flags and rules for the tests and for bench/. Include it after lib.mk.

BUILD_ID_DIR := $(patsubst %/,%,$(dir $(lastword $(MAKEFILE_LIST))))

CLANG ?= clang
BPFTOOL ?= bpftool
PKG_CONFIG ?= pkg-config

MACHINE := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine)))

CFLAGS += -O2 -Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers \
	  -Wno-sign-compare -fno-omit-frame-pointer -pthread $(KHDR_INCLUDES) \
	  -I$(BUILD_ID_DIR) -I$(OUTPUT)

# Not PIE, so that another program's text can take the same addresses at exec.
BUILD_ID_LDLIBS := -no-pie -Wl,--build-id $(shell $(PKG_CONFIG) --libs libbpf)

# The BPF target has no system headers of its own.
SYSTEM_INCLUDES := $(shell $(CC) -v -E - </dev/null 2>&1 | \
	sed -n '/<...> search starts here:/,/End of search list/s|^ \(/.*\)|-idirafter \1|p')
BPF_CFLAGS := --target=bpf -mcpu=v3 -g -O2 -Wall -D__TARGET_ARCH_$(MACHINE) \
	      $(KHDR_INCLUDES) $(SYSTEM_INCLUDES) -I$(BUILD_ID_DIR)

LIB_HEADERS := $(wildcard $(BUILD_ID_DIR)/lib/*.h $(BUILD_ID_DIR)/progs/*.h)

# The part of lib/ that needs no BPF program.
LIB_OBJECTS := $(patsubst %,$(OUTPUT)/lib/%.o, \
	chain_$(MACHINE) chain events files image kernel mounts util)

$(OUTPUT)/lib/%.o: $(BUILD_ID_DIR)/lib/%.c $(LIB_HEADERS)
	$(call msg,CC,,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) $(CFLAGS) -c $< -o $@

$(OUTPUT)/lib/%.o: $(BUILD_ID_DIR)/lib/%.S
	$(call msg,AS,,$@)
	$(Q)mkdir -p $(@D)
	$(Q)$(CC) -c $< -o $@

# progs/NAME.bpf.c becomes `struct NAME` in NAME.skel.h.
$(OUTPUT)/%.skel.h: progs/%.bpf.c $(wildcard progs/*.h $(BUILD_ID_DIR)/progs/*.h)
	$(call msg,BPF,,$@)
	$(Q)$(CLANG) $(BPF_CFLAGS) -c $< -o $(OUTPUT)/$*.bpf.o
	$(Q)$(BPFTOOL) gen skeleton $(OUTPUT)/$*.bpf.o name $* >$@

EXTRA_CLEAN += $(OUTPUT)/lib/*.o $(OUTPUT)/*.bpf.o $(OUTPUT)/*.skel.h

.DELETE_ON_ERROR:
