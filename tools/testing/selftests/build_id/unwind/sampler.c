// SPDX-License-Identifier: GPL-2.0
#include <bpf/bpf.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/events.h"
#include "lib/files.h"
#include "sampler.h"
#include "unwind.skel.h"

#define TIMER_HZ 1000

const char *const unwind_context_names[] = {
	[AT_RAW_TRACEPOINT] = "a raw tracepoint",
	[AT_TRACEPOINT] = "a tracepoint",
	[AT_BTF_TRACEPOINT] = "a tracing program",
	[AT_KPROBE] = "a kprobe",
	[AT_IRQS_OFF] = "a tracepoint with interrupts off",
	[AT_TIMER] = "a timer",
	[AT_CYCLES] = "PMU cycles",
	[AT_NMI] = "an NMI",
	[AT_UPROBE] = "a uprobe",
	[AT_SWITCH] = "a context switch",
};

struct unwind_request *request;
struct unwind_result *result;
struct unwind_totals *totals;

static struct unwind *skeleton;
static pid_t knob_owner;
static bool knob_was_on;

bool has_unwinder(void)
{
	static bool known_absent;

	if (!access(UNWIND_KNOB, F_OK))
		return true;
	if (!known_absent && file_has_text("/proc/kallsyms", " bpf_unwind_user_stack\n"))
		fail("%s is missing, though the kernel has the kfunc", UNWIND_KNOB);
	known_absent = true;
	return false;
}

void set_unwinding(bool on)
{
	write_text(UNWIND_KNOB, on ? "1" : "0");
}

static void restore_unwinding(void)
{
	if (getpid() == knob_owner)
		set_unwinding(knob_was_on);
}

void restore_unwinding_at_exit(void)
{
	knob_owner = getpid();
	knob_was_on = read_number(UNWIND_KNOB);
	atexit(restore_unwinding);
}

static struct bpf_program *program_of(enum unwind_context context)
{
	struct bpf_program *programs[] = {
		[AT_RAW_TRACEPOINT] = skeleton->progs.at_raw_tracepoint,
		[AT_TRACEPOINT] = skeleton->progs.at_tracepoint,
		[AT_BTF_TRACEPOINT] = skeleton->progs.at_btf_tracepoint,
		[AT_KPROBE] = skeleton->progs.at_kprobe,
		[AT_IRQS_OFF] = skeleton->progs.at_irqs_off,
		[AT_TIMER] = skeleton->progs.at_timer,
		[AT_CYCLES] = skeleton->progs.at_cycles,
		[AT_NMI] = skeleton->progs.at_nmi,
		[AT_UPROBE] = skeleton->progs.at_uprobe,
		[AT_SWITCH] = skeleton->progs.at_switch,
	};

	return programs[context];
}

void sampler_load(unsigned int contexts)
{
	skeleton = unwind__open();
	CHECK(skeleton);
	for (enum unwind_context context = 0; context < NR_UNWIND_CONTEXTS; context++)
		TRY(bpf_program__set_autoload(program_of(context), contexts & CONTEXT(context)));
	TRY(unwind__load(skeleton));
	request = &skeleton->bss->request;
	result = &skeleton->bss->result;
	totals = &skeleton->bss->totals;
}

void sampler_watch(enum unwind_context context, pid_t tid)
{
	struct bpf_program *program = program_of(context);

	*request = (struct unwind_request){ tid, context, BY_KFUNC, sizeof(result->kfunc.at) };
	memset(result, 0, sizeof(*result));
	memset(totals, 0, sizeof(*totals));
	if (context == AT_TIMER)
		attach_perf(program, timer_event(TIMER_HZ), tid, -1);
	else if (context == AT_CYCLES)
		attach_perf(program, cycles_event(), tid, -1);
	else if (context != AT_UPROBE && !bpf_program__attach(program))
		fail("cannot attach to %s: %m", unwind_context_names[context]);
}

bool sampler_watch_function(const char *function, size_t offset)
{
	LIBBPF_OPTS(bpf_kprobe_opts, options, .offset = offset);
	libbpf_print_fn_t print = libbpf_set_print(NULL);
	bool attached = bpf_program__attach_kprobe_opts(program_of(AT_KPROBE), function, &options);

	libbpf_set_print(print);
	return attached;
}

void sampler_watch_tracepoint(enum unwind_context context, const char *tracepoint)
{
	attach_raw_tracepoint(program_of(context), tracepoint);
}

void sampler_probe(const char *path, const char *function, bool on_return)
{
	LIBBPF_OPTS(bpf_uprobe_opts, options, .func_name = function, .retprobe = on_return);

	if (!bpf_program__attach_uprobe_opts(program_of(AT_UPROBE), getpid(), path, 0, &options))
		fail("cannot probe %s in %s: %m", function, path);
}

void sample_once(void)
{
	STORE(request->stacks_left, 1);
	WAIT_FOR(!LOAD(request->stacks_left));
}

void read_mapped_stack(__u32 id, struct bpf_stack_build_id frames[UNWIND_FRAMES])
{
	TRY(bpf_map_lookup_elem(bpf_map__fd(skeleton->maps.stacks), &id, frames));
}

bool is_prefix(const struct addresses *part, const struct addresses *whole)
{
	return depth_of(part) <= depth_of(whole) &&
	       !memcmp(part->at, whole->at, depth_of(part) * sizeof(part->at[0]));
}

static void print_address(FILE *maps, unsigned long address)
{
	unsigned long start, end, offset;
	char line[512];

	rewind(maps);
	while (fgets(line, sizeof(line), maps)) {
		const char *name = strrchr(line, '/') ?: strchr(line, '[') ?: " anonymous\n";

		if (sscanf(line, "%lx-%lx %*s %lx", &start, &end, &offset) == 3 &&
		    address - start < end - start) {
			printf(" %.*s+%#lx", (int)strcspn(name + 1, "]\n"), name + 1,
			       address - start + offset);
			return;
		}
	}
	printf(" %#lx", address);
}

void print_stack(const char *title, const struct addresses *stack, pid_t pid)
{
	FILE *maps = fopen(text("/proc/%d/maps", pid), "re");

	CHECK(maps);
	printf("# %s:", title);
	if (stack->bytes < 0)
		printf(" %s", strerror(-stack->bytes));
	for (unsigned int i = 0; i < depth_of(stack); i++)
		print_address(maps, stack->at[i]);
	printf("\n");
	fclose(maps);
}
