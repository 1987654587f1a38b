// SPDX-License-Identifier: GPL-2.0
/* Unwound stacks from each context and through each interface, against glibc's backtrace(). */
#include <fcntl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "lib/chain.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "unwind/cases.h"
#include "unwind/library.h"

static char *hop_path;
static hop_t *hop;

static void *keep_sending_nmis(void *unused)
{
	pin_to_cpu(0);
	for (;;) {
		WAIT_FOR(LOAD(request->stacks_left));
		send_nmi();
	}
	return NULL;
}

static void expect_ids(const struct bpf_stack_build_id *frames)
{
	for (unsigned int i = 0; i < depth_of(&result->kfunc); i++) {
		CHECK_EQUAL(frames[i].status, BPF_STACK_BUILD_ID_VALID);
		expect_place(result->kfunc.at[i], frames[i].build_id, frames[i].offset);
	}
	CHECK_EQUAL(frames[depth_of(&result->kfunc)].status, BPF_STACK_BUILD_ID_EMPTY);
}

static void from_context(const void *argument)
{
	const enum unwind_context context = *(const enum unwind_context *)argument;
	struct bpf_stack_build_id in_map[UNWIND_FRAMES];

	if (context == AT_CYCLES && !has_pmu())
		skip("there is no PMU");
	pin_to_cpu(1);
	sampler_watch(context, getpid());
	if (context == AT_NMI)
		start_thread(keep_sending_nmis, NULL);
	request->methods = BY_KFUNC | BY_HELPER;

	set_unwinding(false);
	visit(hop, NULL, capture);
	expect_whole();
	CHECK(depth_of(&result->helper) < depth_of(&callers));

	set_unwinding(true);
	request->methods |= WITH_IDS;
	visit(hop, NULL, capture);
	expect_whole();
	expect_all(&result->helper);
	CHECK_EQUAL(result->ids_bytes, depth_of(&result->kfunc) * sizeof(result->ids[0]));
	/* Without per-VMA locks, only one lookup succeeds until interrupts are on again. */
	if (knobs_on) {
		expect_ids(result->ids);
		read_mapped_stack(TRY(result->stack_id), in_map);
		expect_ids(in_map);
	}
}

static void *visit_and_check(void *unused)
{
	sampler_watch(AT_TIMER, gettid());
	visit(hop, NULL, capture);
	expect_whole();
	return NULL;
}

static void in_a_thread(const void *unused)
{
	pthread_join(start_thread(visit_and_check, NULL), NULL);
}

static void bad_calls(const void *unused)
{
	set_unwinding(true);
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	request->methods = BAD_CALLS;
	visit(hop, NULL, capture);
	CHECK_EQUAL(result->bad_flags, -EINVAL);
	CHECK_EQUAL(result->bad_size, -EINVAL);
	CHECK_EQUAL(result->other_task, -EOPNOTSUPP);
	expect_growth("unwind_stacks", 0);
}

static void kernel_thread(const void *unused)
{
	const pid_t idle = 0;

	sampler_watch(AT_SWITCH, idle);
	sample_once();
	CHECK_EQUAL(result->kfunc.bytes, -EFAULT);
}

static void small_buffers(const void *unused)
{
	long whole;

	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	visit(hop, NULL, capture);
	whole = result->kfunc.bytes;
	for (long size = sizeof(__u64); size <= whole; size += sizeof(__u64)) {
		request->size = size;
		visit(hop, NULL, capture);
		expect_start(&result->kfunc);
		CHECK_EQUAL(result->kfunc.bytes, size);
		CHECK_EQUAL(result->end, size < whole ? END_FULL : END_WHOLE);
	}
}

/* As wrong tables do, which lead to a word that is not the return address. */
[[gnu::noinline]] static void junk_return_address(const void *junk)
{
	const void **record = __builtin_frame_address(0), *saved = record[1];

	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	STORE(record[1], junk);
	capture();
	STORE(record[1], saved);
	/* syscall(), capture() and this function. */
	CHECK_EQUAL(depth_of(&result->kfunc), 3);
	CHECK_EQUAL(result->end, END_STOPPED);
	expect_growth("unwind_stop_not_code", 1);
}

/* The frame-pointer walk believes anything, and the unwinder must not be in its way. */
static void sysctl_off(const void *unused)
{
	static struct chain chain;

	for (uintptr_t i = 1; i <= 20; i++)
		chain_push(&chain, (void *)(i << 12));
	set_unwinding(false);
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	request->methods = BY_HELPER;
	STORE(request->stacks_left, 1);
	chain_syscall(&chain, SYS_getppid);
	CHECK_EQUAL(depth_of(&result->helper), 1 + chain.length);
	for (unsigned int i = 1; i <= chain.length; i++)
		CHECK_EQUAL(result->helper.at[i], i << 12);
	expect_growth("unwind_stacks", 0);
	CHECK_EQUAL(try_write_text(UNWIND_KNOB, "2"), -EINVAL);
}

#define RING_PAGES 16

static struct perf_event_mmap_page *ring;
static int ring_event;
static __u64 ring_head;

static bool swaps_stack;

[[gnu::noinline]] static void swap_out(const void *address)
{
	const uintptr_t page = (uintptr_t)address / PAGE;
	int pagemap = TRY(open("/proc/self/pagemap", O_RDONLY));
	const double since = now();
	__u64 entry;

	do {
		TRY(madvise((void *)(page * PAGE), PAGE, MADV_PAGEOUT));
		TRY(pread(pagemap, &entry, sizeof(entry), page * sizeof(entry)));
	} while (!(entry >> 62 & 1) && keep_waiting(since, "the page is in swap"));
}

/* The first samples may be from the ioctl. */
static void spin_for_samples(void)
{
	/* Puts the return address on a page that this function does not touch. */
	char padding[2 * PAGE];

	asm volatile("" :: "r"(padding) : "memory");
	if (swaps_stack)
		swap_out(padding + sizeof(padding));
	TRY(ioctl(ring_event, PERF_EVENT_IOC_ENABLE, 0));
	for (int i = 0; i < 4; i++) {
		__u64 before = LOAD(ring->data_head);

		while ((ring_head = LOAD(ring->data_head)) == before)
			;
	}
	TRY(ioctl(ring_event, PERF_EVENT_IOC_DISABLE, 0));
}

static struct addresses last_callchain(__u32 type)
{
	struct addresses stack = {};

	for (__u64 at = 0; at < ring_head;) {
		struct perf_event_header *header = (void *)ring + PAGE + at;
		__u64 *chain = (__u64 *)(header + 1) + (type == PERF_RECORD_CALLCHAIN_DEFERRED);

		at += header->size;
		if (header->type != type)
			continue;
		stack.bytes = 0;
		for (__u64 i = 1; i <= chain[0]; i++)
			if (chain[i] < PERF_CONTEXT_MAX)
				push_address(&stack, chain[i]);
	}
	return stack;
}

/* Fails unless @stack is @head frames, and then the callers. */
static void expect_callers_after(const struct addresses *stack, unsigned int head)
{
	if (depth_of(stack) == head + depth_of(&callers) &&
	    !memcmp(stack->at + head, callers.at, callers.bytes))
		return;
	print_stack("the kernel", stack, getpid());
	print_stack("the callers", &callers, getpid());
	print_growth();
	fail("the stacks differ");
}

static void perf_callchain(const void *deferred)
{
	struct perf_event_attr attr = timer_event(200);
	struct addresses stack;

	if (deferred && !file_has_text("/proc/kallsyms", " unwind_deferred_request\n"))
		skip("this architecture defers no callchains");
	if (!deferred && !knobs_on && is_preempt_rt())
		skip("PREEMPT_RT cannot try mmap_lock in an interrupt");
	attr.sample_type = PERF_SAMPLE_CALLCHAIN;
	attr.disabled = 1;
	attr.exclude_callchain_kernel = 1;
	attr.defer_callchain = !!deferred;
	attr.defer_output = !!deferred;
	ring_event = TRY(perf_open(&attr, 0, -1));
	ring = mmap(NULL, (1 + RING_PAGES) * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED,
		    ring_event, 0);
	CHECK(ring != MAP_FAILED);
	set_unwinding(true);
	visit(hop, NULL, spin_for_samples);
	stack = last_callchain(deferred ? PERF_RECORD_CALLCHAIN_DEFERRED : PERF_RECORD_SAMPLE);
	expect_callers_after(&stack, 1);
}

static void defer_with_stack_in_swap(void)
{
	swaps_stack = true;
	perf_callchain("deferred");
}

static void deferred_from_swap(const void *unused)
{
	if (!file_has_text("/proc/kallsyms", " unwind_deferred_request\n") ||
	    access("/proc/swaps", F_OK))
		skip("this kernel defers no callchains, or has no swap");
	with_swap(defer_with_stack_in_swap);
}

static const struct probe_case {
	const char *library, *description;
	bool also_on_return;
} *probe_case, probe_cases[] = {
	{ "hop.so", "with an FDE" },
	{ "hop.so", "with an FDE and a uretprobe", true },
	{ "hop-no-fde.so", "without an FDE" },
#ifdef __x86_64__
	{ "hop-no-fde-endbr.so", "that starts with endbr64, without an FDE" },
#endif
};

static void nothing(void)
{
}

static void probe_entry(void)
{
	sampler_probe(unwind_fixture(probe_case->library), "hop_inner", false);
	if (probe_case->also_on_return)
		sampler_probe(unwind_fixture(probe_case->library), "hop_inner", true);
	STORE(request->stacks_left, 1);
}

static hop_t *probed_hop;
static __u64 hop_returns[3];

/* backtrace() stops at a function without an FDE, but these have frame pointers. */
static void note_hop_returns(void)
{
	void **record = __builtin_frame_address(0);

	for (size_t i = 0; i < ARRAY_SIZE(hop_returns); i++) {
		record = record[0];
		hop_returns[i] = (uintptr_t)record[1];
	}
}

static void uprobe_at_entry(const void *argument)
{
	const struct addresses *stacks[] = { &result->kfunc, &result->helper };
	char *path;

	probe_case = argument;
	path = unwind_fixture(probe_case->library);
	probed_hop = load_symbol(path, "hop");
	read_all_tables();
	/* fork() marked the stack's pages as old, and on some arm64 CPUs those fault until used. */
	list_callers(&callers);
	set_unwinding(true);
	sampler_watch(AT_UPROBE, getpid());
	request->methods = BY_KFUNC | BY_HELPER;
	visit(probed_hop, probe_entry, strstr(path, "no-fde") ? note_hop_returns : nothing);
	if (result->end != END_WHOLE) {
		print_stack("the kernel", &result->kfunc, getpid());
		print_growth();
		fail("the stack is not whole");
	}
	for (size_t i = 0; i < ARRAY_SIZE(stacks); i++) {
		CHECK_EQUAL(stacks[i]->at[0], (uintptr_t)load_symbol(path, "hop_inner"));
		if (hop_returns[0]) {
			CHECK(!memcmp(stacks[i]->at + 1, hop_returns, sizeof(hop_returns)));
		} else {
			callers.at[0] = stacks[i]->at[0];
			expect_callers_after(stacks[i], 0);
		}
	}
}

static void probe_returns(void)
{
	sampler_probe(hop_path, "hop", true);
	sampler_probe(hop_path, "hop_middle", true);
	sampler_probe(hop_path, "hop_inner", true);
}

static void pending_uretprobes(const void *argument)
{
	set_unwinding(true);
	sampler_watch(*(const enum unwind_context *)argument, getpid());
	request->methods = BY_KFUNC | BY_HELPER;
	visit(hop, probe_returns, capture);
	expect_whole();
	expect_all(&result->helper);
}

static void arm(void)
{
	STORE(request->stacks_left, 1);
}

static void in_a_uretprobe(const void *unused)
{
	sampler_watch(AT_UPROBE, getpid());
	visit(hop, probe_returns, arm);
	/* hop_inner() has returned. */
	callers.bytes -= sizeof(callers.at[0]);
	memmove(callers.at, callers.at + 1, callers.bytes);
	expect_callers_after(&result->kfunc, 0);
}

static const struct program {
	const char *name, *argument, *description;
	bool is_whole, is_32_bit;
} programs[] = {
	{ "spin", NULL, "a new process without frame pointers", true },
	{ "spin-no-table", NULL, "a static program with no search table", true },
	{ "spin-go", "go", "Go", true },
#ifdef __x86_64__
	{ "spin-go", "c", "C without frame pointers, called by Go", true },
	{ "spin-go", "callback", "Go called by C called by Go", true },
	{ "spin-32", NULL, "a 32-bit task keeps frame pointers", false, true },
#endif
};

static bool includes(const struct addresses *stack, const struct addresses *some)
{
	unsigned int found = 0;

	for (unsigned int i = 0; i < depth_of(stack) && found < depth_of(some); i++)
		found += stack->at[i] == some->at[found];
	return found == depth_of(some);
}

static pid_t start_spinning(const struct program *program, struct addresses *printed)
{
	unsigned long address;
	FILE *output;
	int ends[2];
	pid_t child;

	copy_file(unwind_fixture(program->name), "program");
	TRY(chmod("program", 0755));
	TRY(pipe2(ends, O_CLOEXEC));
	child = spawn();
	if (!child) {
		TRY(dup2(ends[1], STDOUT_FILENO));
		/* Go's signals would add frames that are in neither list. */
		TRY(execle("program", "program", program->argument, NULL,
			   (char *[]){ "GODEBUG=asyncpreemptoff=1", NULL }));
	}
	close(ends[1]);
	output = fdopen(ends[0], "r");
	while (fscanf(output, "%lx", &address) == 1)
		push_address(printed, address);
	CHECK(depth_of(printed) >= 3);
	return child;
}

/* From the first sample on, the program's own list of its callers is in each stack. */
static void other_program(const void *argument)
{
	const struct program *program = argument;
	struct addresses printed = {};
	pid_t child = start_spinning(program, &printed);

	set_unwinding(true);
	sampler_watch(AT_TIMER, child);
	request->methods = BY_KFUNC | BY_HELPER;
	/* It has closed its output, but may not be spinning yet. */
	usleep(100000);
	wait_for_idle_slots();
	for (int i = 0; i < 20; i++) {
		sample_once();
		if (program->is_32_bit)
			CHECK_EQUAL(result->kfunc.bytes, -EOPNOTSUPP);
		if ((program->is_32_bit || includes(&result->kfunc, &printed)) &&
		    includes(&result->helper, &printed) &&
		    (result->end == END_WHOLE || !program->is_whole))
			continue;
		print_stack("the kfunc", &result->kfunc, child);
		print_stack("the helper", &result->helper, child);
		print_stack("the program", &printed, child);
		print_growth();
		fail("frames are missing");
	}
	stop_child(child);
}

/* The first system call is the dynamic loader's, whose outermost frame has no FDE on x86-64. */
static void first_system_call(const void *unused)
{
	char *path = unwind_fixture("spin");
	pid_t child;

	copy_file(path, "read");
	sampler_watch(AT_RAW_TRACEPOINT, -1);
	child = spawn();
	if (!child) {
		close(STDOUT_FILENO);
		request->tid = getpid();
		STORE(request->stacks_left, 2);
		execl(path, path, NULL);
	}
	WAIT_FOR(LOAD(totals->stacks) == 2);
	CHECK(depth_of(&result->kfunc) >= 3);
	CHECK_EQUAL(result->end, END_WHOLE);
	stop_child(child);
}

int main(int argc, char **argv)
{
	unwind_cases_init(CONTEXT(NR_UNWIND_CONTEXTS) - 1);
	hop_path = unwind_fixture("hop.so");
	hop = load_symbol(hop_path, "hop");
	read_all_tables();
	learn_loaded_ids();

	for (enum unwind_context context = 0; context < NR_UNWIND_CONTEXTS; context++) {
		const char *name = unwind_context_names[context];

		if (context != AT_UPROBE)
			test_add(from_context, KEEP(context), KNOBS_ON, "whole from %s", name);
		if (context == AT_KPROBE || context == AT_TIMER)
			test_add(pending_uretprobes, KEEP(context), KNOBS_ON,
				 "pending uretprobes, from %s", name);
		if (context == AT_RAW_TRACEPOINT)
			test_add(from_context, KEEP(context), KNOBS_OFF, "whole from %s", name);
	}
	test_add(in_a_thread, NULL, KNOBS_ON, "whole in a thread");
	test_add(perf_callchain, NULL, BOTH_WAYS, "perf's callchain");
	test_add(perf_callchain, "deferred", BOTH_WAYS, "perf's deferred callchain");
	test_add(deferred_from_swap, NULL, KNOBS_ON, "and with its stack in swap");
	for (size_t i = 0; i < ARRAY_SIZE(probe_cases); i++)
		test_add(uprobe_at_entry, &probe_cases[i], KNOBS_ON, "the entry of a function %s",
			 probe_cases[i].description);
	test_add(in_a_uretprobe, NULL, KNOBS_ON, "whole in a uretprobe");
	for (size_t i = 0; i < ARRAY_SIZE(programs); i++)
		test_add(other_program, &programs[i], KNOBS_ON, "%s", programs[i].description);
	test_add(first_system_call, NULL, KNOBS_ON, "whole at a program's first system call");
	test_add(small_buffers, NULL, KNOBS_ON, "a full buffer is told from a whole stack");
	test_add(junk_return_address, &callers, KNOBS_ON, "a return address in data is no frame");
	test_add(junk_return_address, (void *)-1, KNOBS_ON, "a return address of -1 is no frame");
	test_add(bad_calls, NULL, KNOBS_ON, "bad flags, a bad size and another task are refused");
	test_add(kernel_thread, NULL, KNOBS_ON, "a kernel thread has no user stack");
	test_add(sysctl_off, NULL, KNOBS_ON, "with the sysctl at 0, frame pointers are followed");
	test_run_all(argc, argv);
}
