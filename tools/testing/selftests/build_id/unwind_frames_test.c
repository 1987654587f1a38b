// SPDX-License-Identifier: GPL-2.0
/* What a frame's record says, and stacks through code whose tables do not show the way. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "lib/files.h"
#include "lib/kernel.h"
#include "unwind/cases.h"
#include "unwind/jit.h"
#include "unwind/library.h"

static hop_t *hop;
/* Counting after a call keeps it from becoming a jump. */
int calls;

static void watch_records(enum unwind_context context)
{
	sampler_watch(context, getpid());
	request->methods = BY_KFUNC | WITH_RECORDS;
}

static unsigned int record_count(void)
{
	CHECK_EQUAL(result->records_bytes, depth_of(&result->kfunc) * sizeof(result->records[0]));
	return depth_of(&result->kfunc);
}

static unsigned int count_method(enum frame_method method)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < record_count(); i++)
		count += result->records[i].method == method;
	return count;
}

static unsigned int count_flag(enum frame_flag flag)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < record_count(); i++)
		count += !!(result->records[i].flags & flag);
	return count;
}

static __u64 inner_sp;

[[gnu::noinline]] static void note_sp_and_capture(void)
{
#if defined(__aarch64__) && defined(__clang__)
	/* There, __builtin_dwarf_cfa() gives the frame pointer. */
	inner_sp = (uintptr_t)__builtin_sponentry();
#else
	inner_sp = (uintptr_t)__builtin_dwarf_cfa();
#endif
	capture();
	calls++;
}

static void records(const void *unused)
{
	watch_records(AT_RAW_TRACEPOINT);
	visit(hop, NULL, note_sp_and_capture);
	expect_whole();
	CHECK_EQUAL(result->records_end, END_WHOLE);
	for (unsigned int i = 0; i < record_count(); i++) {
		const struct user_frame *frame = &result->records[i];

		CHECK_EQUAL(frame->ip, result->kfunc.at[i]);
		CHECK_EQUAL(frame->method, i ? FOUND_BY_TABLES : FOUND_BY_REGISTERS);
		CHECK_EQUAL(frame->flags, FRAME_HAS_BUILD_ID | (i ? 0 : FRAME_EXACT_IP));
		expect_place(frame->ip, frame->build_id, frame->offset);
		if (frame->ip == callers.at[0])
			CHECK_EQUAL(frame->sp, inner_sp);
	}
}

static void capture_in_handler(int signal)
{
	capture();
	calls++;
}

static void exact_in_a_signal(const void *unused)
{
	/* On arm64, a stack page that was not used since fork() can need a fault. */
	list_callers(&callers);
	watch_records(AT_TIMER);
	signal(SIGUSR1, capture_in_handler);
	raise(SIGUSR1);
	CHECK_EQUAL(result->records_end, END_WHOLE);
	/* capture(), the handler, the trampoline, and what the signal interrupted. */
	for (unsigned int i = 0; i < record_count(); i++)
		CHECK_EQUAL(!!(result->records[i].flags & FRAME_EXACT_IP), i < 4 && i != 1);
}

static void capture_until_cached(int signal)
{
	long misses = -1;

	UNTIL(misses == stat_now("unwind_rule_misses")) {
		wait_for_idle_slots();
		misses = stat_now("unwind_rule_misses");
		capture();
		CHECK_EQUAL(result->end, END_WHOLE);
	}
}

static void cached_signal_frame(const void *unused)
{
	/* On arm64, a stack page that was not used since fork() can need a fault. */
	list_callers(&callers);
	sampler_watch(AT_RAW_TRACEPOINT, getpid());
	signal(SIGUSR1, capture_until_cached);
	raise(SIGUSR1);
}

static void fiber(const void *unused)
{
	static char stack[1 << 16];
	ucontext_t inside, outside;

	watch_records(AT_TIMER);
	TRY(getcontext(&inside));
	inside.uc_stack = (stack_t){ stack, 0, sizeof(stack) };
	inside.uc_link = &outside;
	makecontext(&inside, (void (*)(void))hop, 1, capture);
	TRY(swapcontext(&outside, &inside));
	CHECK_EQUAL(result->records_end, END_WHOLE);
	/* capture(), three hops, and the C library's start of a context. */
	CHECK_EQUAL(record_count(), 5);
#ifdef __x86_64__
	/* On arm64 it makes a real call. */
	CHECK(result->records[4].flags & FRAME_EXACT_IP);
#endif
}

/* Returns how many frames the stack has before those of its caller's callers. */
[[gnu::noinline]] static unsigned int capture_through(hop_t *through)
{
	struct addresses outer;
	unsigned int inner;

	list_callers(&outer);
	through(capture);
	inner = depth_of(&result->kfunc) - depth_of(&outer);
	if (depth_of(&result->kfunc) < depth_of(&outer) ||
	    memcmp(result->kfunc.at + inner, outer.at, outer.bytes)) {
		print_stack("the kernel", &result->kfunc, getpid());
		print_stack("the callers", &outer, getpid());
		print_growth();
		fail("the outer frames differ");
	}
	return inner;
}

static char *map_for_jit(const char *place)
{
	int flags = MAP_PRIVATE, fd = -1;
	char *map;

	if (strstr(place, "anonymous")) {
		flags |= MAP_ANONYMOUS;
	} else if (strstr(place, "memfd")) {
		fd = TRY(memfd_create("jit", 0));
		flags = MAP_SHARED;
		TRY(ftruncate(fd, 2 * PAGE));
	} else if (strstr(place, "zero")) {
		fd = TRY(open("/dev/zero", O_RDWR));
	} else {
		fd = TRY(open("jit", O_RDWR | O_CREAT, 0600));
		write_at(fd, "", 1, 0);
		TRY(ftruncate(fd, 2 * PAGE));
	}
	map = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, flags, fd, 0);
	if (map == MAP_FAILED && errno == EPERM)
		skip("it is mounted noexec");
	CHECK(map != MAP_FAILED);
	return map + PAGE;
}

/* The second stub has its call where the first has, and a larger frame. */
static void stubs_without_frame_pointers(const void *place)
{
	char *code = map_for_jit(place);

	pin_to_cpu(0);
	watch_records(AT_TIMER);
	for (enum jit_code stub = JIT_STUB; stub <= JIT_LARGER_STUB; stub++) {
		CHECK_EQUAL(capture_through(jit_write(code, stub)), 3);
		CHECK_EQUAL(result->records_end, END_WHOLE);
		CHECK_EQUAL(result->records[2].method, FOUND_BY_CODE);
		CHECK_EQUAL(count_flag(FRAME_TABLES_UNREAD), 0);
	}
}

static void gap(const void *unused)
{
	watch_records(AT_TIMER);
	/* capture(), the obscure function, and not the one that called it. */
	CHECK_EQUAL(capture_through(jit_write(map_for_jit("anonymous"), JIT_OBSCURE)), 3);
	CHECK_EQUAL(result->records[2].method, FOUND_BY_GUESS);
	CHECK_EQUAL(count_method(FOUND_BY_GUESS), 1);
	CHECK_EQUAL(result->records_end, END_GAP);
	CHECK_EQUAL(result->end, END_STOPPED);
	expect_growth("unwind_gap", 2);
}

/* The first index is of half a file, and its writer was there before it. */
static void index_after_a_write(const void *unused)
{
	char *original = unwind_fixture("hop-no-table.so");
	int fd = TRY(open("library", O_RDWR | O_CREAT, 0755));
	hop_t *through;

	watch_records(AT_TIMER);
	copy_to_fd(original, fd);
	TRY(ftruncate(fd, PAGE));
	map_fd(fd, 0, PAGE);
	WAIT_FOR(stat_growth("unwind_indexes") > 0);
	TRY(lseek(fd, 0, SEEK_SET));
	copy_to_fd(original, fd);
	through = load_symbol("./library", "hop");
	capture_through(through);
	UNTIL(count_method(FOUND_BY_TABLES) == record_count() - 1)
		capture_through(through);
	CHECK_EQUAL(result->records_end, END_WHOLE);
}

static struct library library;
static hop_t *library_hop;

/* The code comes back with the first call, and the tables do not. */
static void evict_and_stall(void)
{
	unmap_pages(library_hop);
	evict_tables(&library);
	TRY(madvise((void *)((uintptr_t)library_hop & -PAGE), PAGE, MADV_RANDOM));
	calls += LOAD(*(char *)library_hop);
	CHECK(!has_tables(&library));
	STORE(library.server->reads, READS_STALL);
}

static void unread_tables(const void *unused)
{
	library = place_library("fuse");
	library_hop = load_symbol(library.path, "hop");
	watch_records(AT_TIMER);
	visit(library_hop, evict_and_stall, capture);
	STORE(library.server->reads, READS_WORK);
	expect_whole();
	CHECK_EQUAL(count_flag(FRAME_TABLES_UNREAD), 3);
	CHECK_EQUAL(count_method(FOUND_BY_CODE), 3);
}

[[gnu::noinline]] static void fork_and_wait(void)
{
	pid_t child;

	STORE(request->stacks_left, UINT32_MAX);
	child = TRY(fork());
	if (!child)
		_exit(0);
	STORE(request->stacks_left, 0);
	wait_for_success(child);
}

static bool has_address(const struct addresses *stack, __u64 address)
{
	for (unsigned int i = 0; i < depth_of(stack); i++)
		if (stack->at[i] == address)
			return true;
	return false;
}

/* By the last copy of page tables, every VMA before that one is write-locked. */
static void inside_fork(const void *unused)
{
	watch_records(AT_KPROBE);
	CHECK(sampler_watch_function("copy_page_range", 0));
	visit(hop, NULL, fork_and_wait);
	expect_some_growth("unwind_code_misses");
	for (unsigned int i = 0; i < 4; i++)
		CHECK(has_address(&result->kfunc, callers.at[i]));
}

#ifdef __x86_64__
static void note_interrupted(int signal, siginfo_t *info, void *context)
{
	request->must_have = ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
}

/* The distance to the next symbol, or 0 if there is no such function. */
static unsigned long function_size(const char *function)
{
	FILE *symbols = fopen("/proc/kallsyms", "re");
	unsigned long start = 0, address = 0;
	char name[256];

	/* A function can have several names. */
	while (fscanf(symbols, "%lx %*c %255s%*[^\n]", &address, name) == 2 &&
	       (!start || address == start))
		start = strcmp(name, function) ? start : address;
	fclose(symbols);
	return start ? address - start : 0;
}

/* There is a kprobe on each instruction that changes the registers for a signal. */
static void half_a_signal_frame(const void *function)
{
	const struct sigaction action = {
		.sa_sigaction = note_interrupted,
		.sa_flags = SA_SIGINFO,
	};
	const unsigned long size = function_size(function);

	CHECK(size);
	sampler_watch(AT_KPROBE, getpid());
	TRY(sigaction(SIGUSR1, &action, NULL));
	kill(getpid(), SIGUSR1);
	/* A tenth is enough, since the registers are half changed for several instructions. */
	for (unsigned long offset = 0; offset < size; offset += 10)
		for (int i = 0; i < 10 && !sampler_watch_function(function, offset + i); i++)
			;
	STORE(request->stacks_left, UINT32_MAX);
	kill(getpid(), SIGUSR1);
	STORE(request->stacks_left, 0);
	CHECK(totals->whole > 10);
	CHECK_EQUAL(totals->lacking, 0);
	expect_some_growth("unwind_stop_no_registers");
}
#endif

static void interrupt_storm(const void *ids)
{
	const unsigned int limit = 20000;
	const char *tracepoint = "irq_work_exit";

	if (access("/sys/kernel/tracing/events/irq_vectors/irq_work_exit", F_OK))
		tracepoint = "ipi_exit";
	set_unwinding(true);
	sampler_watch(AT_IRQS_OFF, getpid());
	sampler_watch_tracepoint(AT_IRQS_OFF, tracepoint);
	request->methods = ids ? WITH_IDS : BY_HELPER;
	STORE(request->stacks_left, limit);
	kill(getpid(), SIGURG);
	CHECK(LOAD(request->stacks_left) < limit);
	CHECK(LOAD(request->stacks_left) > limit / 2);
}

static void call_getppid(void)
{
	syscall(SYS_getppid);
	calls++;
}

static void traced_by_sysctl(const void *unused)
{
	char *instance = text("/sys/kernel/tracing/instances/unwind-%d", getpid());
	bool has_caller[2];

	if (!file_has_text("/proc/kallsyms", " stack_trace_save_user\n"))
		skip("ftrace has no user stacks on this architecture");
	TRY(mkdir(instance, 0755));
	TRY(chdir(instance));
	write_text("options/userstacktrace", "1");
	write_text("events/syscalls/sys_enter_getppid/enable", "1");
	for (int on = 0; on < 2; on++) {
		set_unwinding(on);
		visit(hop, NULL, call_getppid);
		has_caller[on] = file_has_text("trace", text("<%016llx>", callers.at[2]));
	}
	TRY(chdir("/"));
	TRY(rmdir(instance));
	CHECK(!has_caller[0] && has_caller[1]);
}

int main(int argc, char **argv)
{
	static const char *const places[] = {
		"anonymous memory", "a memfd with a hole", "/dev/zero", "a file that is not ELF",
	};

	unwind_cases_init(CONTEXT(AT_TIMER) | CONTEXT(AT_RAW_TRACEPOINT) | CONTEXT(AT_KPROBE) |
			  CONTEXT(AT_IRQS_OFF));
	hop = load_symbol(unwind_fixture("hop.so"), "hop");
	read_all_tables();
	learn_loaded_ids();
	test_add(records, NULL, BOTH_WAYS, "a record has the address, sp, ID and offset");
	test_add(exact_in_a_signal, NULL, KNOBS_ON, "an interrupted frame's address is exact");
	test_add(cached_signal_frame, NULL, KNOBS_ON, "the rule for a signal frame is cached");
	test_add(fiber, NULL, KNOBS_ON, "a fiber's stack is whole");
	for (size_t i = 0; i < ARRAY_SIZE(places); i++)
		test_add(stubs_without_frame_pointers, places[i], KNOBS_ON,
			 "whole through generated code in %s", places[i]);
	test_add(gap, NULL, KNOBS_ON, "a guess is marked, and its stack is not whole");
	test_add(index_after_a_write, NULL, KNOBS_ON, "a file that is written gets a new index");
	test_add(unread_tables, NULL, KNOBS_ON, "the code shows the way while tables are unread");
	test_add(inside_fork, NULL, KNOBS_ON, "a stack inside fork() has its callers");
#ifdef __x86_64__
	test_add(half_a_signal_frame, "x64_setup_rt_frame", KNOBS_ON,
		 "no frame is lost while a signal frame is built");
	test_add(half_a_signal_frame, "__x64_sys_rt_sigreturn", KNOBS_ON,
		 "no frame is lost while a signal frame is removed");
#endif
	test_add(interrupt_storm, NULL, KNOBS_OFF, "stacks in irq_work raise no endless storm");
	test_add(interrupt_storm, "ids", KNOBS_OFF, "nor do stacks with build IDs");
	test_add(traced_by_sysctl, NULL, KNOBS_ON, "ftrace's user stacks obey the sysctl");
	test_run_all(argc, argv);
}
