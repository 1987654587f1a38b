# SPDX-License-Identifier: GPL-2.0

$(OUTPUT)/run_stress: stress/main.c stress/sampler.c stress/truth.c $(wildcard stress/*.h) \
		      $(OUTPUT)/stress.skel.h $(TEST_OBJECTS) $(LIB_HEADERS)
	$(LINK_PROGRAM)

# One worker of each colour: the same addresses, with another build ID.
WORKERS := $(addprefix $(DATA)/id-worker-,0 1 2 3)
WORKER_OBJECTS := $(patsubst %,$(OUTPUT)/lib/%.o,chain_$(MACHINE) chain util)

$(WORKERS): $(DATA)/id-worker-%: stress/worker.c stress/layout.h $(WORKER_OBJECTS) $(LIB_HEADERS)
	$(call msg,CC,,$@)
	$(Q)$(CC) $(CFLAGS) -DCOLOUR=$* -static -Wl,--build-id $(WORKER_OBJECTS) $< -o $@

$(DATA): $(WORKERS) $(WORKERS:=.truth)
