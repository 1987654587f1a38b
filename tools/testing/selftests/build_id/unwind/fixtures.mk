# SPDX-License-Identifier: GPL-2.0
#
# The code that the unwinder's tests walk through: data/unwind-*.

UNWIND_FIXTURES := unwind/fixtures
NO_FRAME_POINTER := -O2 -fno-inline -fomit-frame-pointer -fasynchronous-unwind-tables
HOPS := hop.so hop-larger.so hop-padded.so hop-no-fde.so hop-no-table.so
SHAPES := shapes-clang-lld.so shapes-clang-mold.so shapes-frame-pointers.so
SPINS := spin spin-no-table

ifeq ($(MACHINE),x86_64)
HOPS += hop-no-fde-endbr.so
SHAPES += shapes-gcc-bfd.so
SPINS += spin-32
OTHERS := shapes-rustc.so
TARGET_CLANG := $(CLANG)
GO_SOURCES := spin.go spin_cgo.go
GO_SETTINGS := CGO_ENABLED=1
else
TARGET_CLANG := $(CC) -mbranch-protection=standard
GO_SOURCES := spin.go
GO_SETTINGS := CGO_ENABLED=0 GOARCH=arm64
endif

# All have one build ID.
UNWIND_hop-larger.so := -DFRAME=8
UNWIND_hop-padded.so := -DPADDING=0x80000 -Wl,-z,separate-code
UNWIND_hop-no-table.so := -Wl,--no-eh-frame-hdr
UNWIND_hop-no-fde.so := -DKEEP_FRAME_POINTER -O0 -fno-omit-frame-pointer \
			-fno-asynchronous-unwind-tables -fno-unwind-tables
UNWIND_hop-no-fde-endbr.so := $(UNWIND_hop-no-fde.so) -fcf-protection=full

$(addprefix $(DATA)/unwind-,$(HOPS)): $(DATA)/unwind-%: $(UNWIND_FIXTURES)/hop.c
	$(call msg,CC,,$@)
	$(Q)$(CC) $(NO_FRAME_POINTER) $(UNWIND_$*) -fPIC -shared -nostdlib \
		-Wl,--build-id=0x0123456789abcdef $< -o $@

BARE := -fomit-frame-pointer -Wl,-z,lazy
UNWIND_shapes-clang-lld.so := $(TARGET_CLANG) -fuse-ld=lld $(BARE)
UNWIND_shapes-clang-mold.so := $(TARGET_CLANG) -fuse-ld=mold $(BARE)
UNWIND_shapes-gcc-bfd.so := gcc -fuse-ld=bfd $(BARE)
UNWIND_shapes-frame-pointers.so := $(CC) -fno-omit-frame-pointer -Wl,-z,now

$(addprefix $(DATA)/unwind-,$(SHAPES)): $(DATA)/unwind-%: $(UNWIND_FIXTURES)/shapes.c
	$(call msg,CC,,$@)
	$(Q)$(UNWIND_$*) -O2 -fno-inline -fasynchronous-unwind-tables -fstack-clash-protection \
		-fPIC -shared $< -o $@

$(DATA)/unwind-shapes-rustc.so: $(UNWIND_FIXTURES)/shapes.rs
	$(call msg,RUSTC,,$@)
	$(Q)MAKEFLAGS= $(RUSTC) --edition=2021 -O --crate-type=cdylib -C strip=symbols -o $@ $<

UNWIND_spin := $(NO_FRAME_POINTER)
UNWIND_spin-no-table := $(NO_FRAME_POINTER) -static -Wl,--no-eh-frame-hdr
UNWIND_spin-32 := -O0 -fno-omit-frame-pointer -static -m32

$(addprefix $(DATA)/unwind-,$(SPINS)): $(DATA)/unwind-%: $(UNWIND_FIXTURES)/spin.c
	$(call msg,CC,,$@)
	$(Q)$(CC) $(UNWIND_$*) $< -o $@

# Without inlining, each of runtime.Callers() is a return address.
$(DATA)/unwind-spin-go: $(addprefix $(UNWIND_FIXTURES)/,$(GO_SOURCES))
	$(call msg,GO,,$@)
	$(Q)$(GO_SETTINGS) $(GO) build -buildvcs=false -gcflags=-l -ldflags=-w -o $@ $^

$(DATA)/unwind-deep.so $(DATA)/unwind-in_handler.so: $(DATA)/unwind-%.so: $(UNWIND_FIXTURES)/%.c
	$(call msg,CC,,$@)
	$(Q)$(CC) $(NO_FRAME_POINTER) -fPIC -shared $< -o $@

$(DATA)/unwind-endless.so: $(UNWIND_FIXTURES)/endless.c
	$(call msg,CC,,$@)
	$(Q)$(CC) -O2 -fno-asynchronous-unwind-tables -fno-unwind-tables -fPIC -shared -nostdlib \
		$< -o $@

$(DATA)/unwind-worst.so: $(UNWIND_FIXTURES)/worst.S
	$(call msg,AS,,$@)
	$(Q)$(CC) -shared -nostdlib $< -o $@

$(DATA): $(addprefix $(DATA)/unwind-,$(HOPS) $(SHAPES) $(SPINS) $(OTHERS) \
	deep.so endless.so in_handler.so spin-go worst.so)
