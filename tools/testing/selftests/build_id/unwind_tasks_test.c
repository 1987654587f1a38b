// SPDX-License-Identifier: GPL-2.0
/* Another task's stack, from /proc and from an iterator, against that task's own backtrace(). */
#include <bpf/bpf.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/mman.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "lib/capture.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/kernel.h"
#include "unwind/cases.h"
#include "unwind/jit.h"
#include "unwind/library.h"
#include "unwind/task_stack.h"
#include "iter_stack.skel.h"

/* Between a target's callers and the kernel: its own two functions, and libc's. */
#define INNER_FRAMES_MAX 7
#define SOMEBODY 1234
#define HUGE_PAGE_SIZE "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size"

/* In the order of enum bpf_unwind_end. */
static const char *const end_names[] = {
	"whole", "no_room", "not_resident", "stopped", "gap", "busy", "no_rule", "bad_tables",
	"unreadable", "no_registers", "ran", "kernel_thread", "exited", "compat", "in_execve",
};

static struct {
	pid_t tid, writer;
	bool may_end;
	struct addresses callers;
} *target;

static struct iter_stack *iterator;
static struct task_stack stack;
static hop_t *hop;
static action_t *target_action;

static void be_target(void)
{
	target->callers = callers;
	STORE(target->tid, gettid());
	target_action();
	/* Keeps that call from becoming a jump. */
	asm volatile("" ::: "memory");
}

static char *status_line(pid_t tid, const char *name)
{
	FILE *status = fopen(text("/proc/%d/status", tid), "re");
	char line[256];

	do
		CHECK(status && fgets(line, sizeof(line), status));
	while (strncmp(line, name, strlen(name)));
	fclose(status);
	return strdup(line + strlen(name) + strlen(":\t"));
}

static long switches(void)
{
	return atol(status_line(target->tid, "voluntary_ctxt_switches")) +
	       atol(status_line(target->tid, "nonvoluntary_ctxt_switches"));
}

/* A page fault on the way can look like the wait itself, but does not last. */
static void wait_for_state(char state)
{
	long before = -1;

	WAIT_FOR(LOAD(target->tid));
	UNTIL(*status_line(target->tid, "State") == state &&
	      (state == 'R' || switches() == before)) {
		before = switches();
		usleep(100000);
	}
}

/* Starts a process that calls @prepare (or NULL), and then @action under the hop. */
static void start_target(action_t *prepare, action_t *action, char state)
{
	target = shared_memory(sizeof(*target));
	target_action = action;
	if (!spawn()) {
		visit(hop, prepare, be_target);
		_exit(1);
	}
	wait_for_state(state);
}

static void stop_target(void)
{
	stop_child(target->tid);
}

/* Returns what the kfunc did, and closes the iterator. */
static long read_iterator(int fd, pid_t tid, size_t size)
{
	iterator->bss->tid = tid;
	iterator->bss->size = size;
	iterator->bss->bytes = LONG_MIN;
	CHECK_EQUAL(read(fd, &(char){}, 1), 0);
	close(fd);
	return iterator->bss->bytes;
}

static long call_kfunc(pid_t tid)
{
	return read_iterator(open_iterator(iterator->progs.sleepable), tid,
			     sizeof(iterator->bss->frames));
}

static void expect_end(const char *end)
{
	if (ends_as(&stack, end))
		return;
	print_stack("the kernel", &stack.addresses, target ? target->tid : getpid());
	fail("it ends as %s, not as %s", stack.end, end);
}

static void expect_callers(void)
{
	const struct addresses *got = &stack.addresses, *want = &target->callers;
	const int inner = depth_of(got) - depth_of(want);

	expect_end("whole");
	if (inner >= 2 && inner <= INNER_FRAMES_MAX &&
	    !memcmp(got->at + inner, want->at, want->bytes))
		return;
	print_stack("the kernel", got, target->tid);
	print_stack("backtrace()", want, target->tid);
	fail("the stacks differ");
}

static void expect_true_stack(void)
{
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	expect_callers();
}

/* The first frame of a task that runs differs from one time to the next. */
static void expect_same_from_kfunc(pid_t tid)
{
	const unsigned int depth = depth_of(&stack.addresses);

	CHECK_EQUAL(call_kfunc(tid), depth * sizeof(struct user_frame));
	CHECK(iterator->bss->end < ARRAY_SIZE(end_names));
	expect_end(end_names[iterator->bss->end]);
	for (unsigned int i = 1; i < depth; i++) {
		const struct user_frame *frame = &iterator->bss->frames[i];

		CHECK_EQUAL(frame->ip, stack.frames[i].ip);
		CHECK_EQUAL(frame->offset, stack.frames[i].offset);
		CHECK(!memcmp(frame->build_id, stack.frames[i].build_id, BPF_BUILD_ID_SIZE));
		CHECK(frame->sp >= frame[-1].sp);
	}
}

static void expect_reason(pid_t tid, const char *reason)
{
	CHECK_EQUAL(task_stack_of(tid, &stack), 0);
	expect_end(reason);
	CHECK_EQUAL(depth_of(&stack.addresses), 0);
	expect_same_from_kfunc(tid);
}

static void expect_undisturbed(void)
{
	const char state = *status_line(target->tid, "State");
	const long before = switches();

	for (int i = 0; i < 3; i++) {
		expect_true_stack();
		expect_same_from_kfunc(target->tid);
	}
	/* The target has this process's mappings. */
	for (unsigned int i = 0; i < depth_of(&stack.addresses); i++)
		expect_place(stack.frames[i].ip, stack.frames[i].build_id, stack.frames[i].offset);
	CHECK_EQUAL(*status_line(target->tid, "State"), state);
	CHECK(state == 'R' || switches() == before);
	CHECK_EQUAL(strtoull(status_line(target->tid, "SigPnd"), NULL, 16), 0);
}

static void sleep_for_ever(void)
{
	for (;;)
		pause();
}

static void spin(void)
{
	for (;;)
		asm volatile("");
}

static void wait_for_vfork(void)
{
	if (!vfork()) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		pause();
		_exit(1);
	}
}

static void stop(void)
{
	kill(getpid(), SIGSTOP);
}

static void be_traced(void)
{
	TRY(ptrace(PTRACE_TRACEME, 0, 0, 0));
}

static void move_to_cpu_1(void)
{
	pin_to_cpu(1);
}

static void wait_for_userfaultfd(void)
{
	char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct uffdio_register range = { { (uintptr_t)page, PAGE }, UFFDIO_REGISTER_MODE_MISSING };
	int fd = TRY(syscall(SYS_userfaultfd, 0));

	TRY(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }));
	TRY(ioctl(fd, UFFDIO_REGISTER, &range));
	(void)LOAD(*page);
}

static const struct state {
	const char *description;
	char letter;
	action_t *action, *prepare;
	bool is_preempted;
} states[] = {
	{ "sleeps", 'S', sleep_for_ever },
	{ "is in D state", 'D', wait_for_vfork },
	{ "is stopped", 'T', stop },
	{ "is traced", 't', stop, be_traced },
	{ "waits for userfaultfd", 'S', wait_for_userfaultfd },
	{ "is preempted", 'R', spin, move_to_cpu_1, true },
	{ "runs on another CPU", 'R', spin, move_to_cpu_1 },
};

static pid_t preempt_target(void)
{
	pid_t rival = spawn();

	if (!rival) {
		move_to_cpu_1();
		spin();
	}
	TRY(sched_setscheduler(target->tid, SCHED_IDLE, &(struct sched_param){}));
	return rival;
}

static void in_state(const void *argument)
{
	const struct state *state = argument;
	pid_t rival = 0;

	if (state->letter == 'R' && !knobs_on && is_preempt_rt())
		skip("PREEMPT_RT cannot try mmap_lock in an interrupt");
	pin_to_cpu(0);
	start_target(state->prepare, state->action, state->letter);
	/* It has said that it is ready, but may not be spinning yet. */
	if (state->letter == 'R')
		usleep(200000);
	if (state->is_preempted)
		rival = preempt_target();
	/* The tracer is told of the stop, which must not be taken for the end. */
	if (state->prepare == be_traced)
		TRY(waitpid(target->tid, NULL, 0));
	expect_undisturbed();
	if (rival)
		stop_child(rival);
	stop_target();
}

static void frozen(const void *unused)
{
	char *group = text("cgroups/unwind-%d", getpid());

	mounts_unshare();
	TRY(mkdir("cgroups", 0755));
	TRY(mount("none", "cgroups", "cgroup2", 0, NULL));
	TRY(mkdir(group, 0755));
	start_target(NULL, spin, 'R');
	usleep(200000);
	write_text(text("%s/cgroup.procs", group), text("%d", target->tid));
	write_text(text("%s/cgroup.freeze", group), "1");
	wait_for_state('S');
	expect_undisturbed();
	stop_target();
	TRY(rmdir(group));
}

static void read_own_stack(void)
{
	expect_true_stack();
	/* Keeps that call from becoming a jump. */
	asm volatile("" ::: "memory");
}

static void itself(const void *unused)
{
	target = shared_memory(sizeof(*target));
	target_action = read_own_stack;
	visit(hop, NULL, be_target);
}

static void probe_return(void)
{
	sampler_probe(unwind_fixture("hop.so"), "hop_inner", true);
}

static void under_uretprobe(const void *unused)
{
	sampler_load(CONTEXT(AT_UPROBE));
	start_target(probe_return, sleep_for_ever, 'S');
	expect_true_stack();
	stop_target();
}

static void with_gap(const void *unused)
{
	const int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	unsigned int gaps = 0, without_id = 0;
	pid_t child;

	hop = jit_write(mmap(NULL, PAGE, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), JIT_OBSCURE);
	target = shared_memory(sizeof(*target));
	child = spawn();
	if (!child) {
		STORE(target->tid, getpid());
		hop(sleep_for_ever);
		_exit(1);
	}
	wait_for_state('S');
	CHECK_EQUAL(task_stack_of(child, &stack), 0);
	expect_end("gap");
	for (unsigned int i = 0; i < depth_of(&stack.addresses); i++) {
		gaps += stack.frames[i].method == FOUND_BY_GUESS;
		without_id += !(stack.frames[i].flags & FRAME_HAS_BUILD_ID);
	}
	CHECK(gaps == 1 && without_id);
	expect_same_from_kfunc(child);
	stop_target();
}

static void zombie(const void *unused)
{
	pid_t child = spawn();

	if (!child)
		_exit(0);
	TRY(waitid(P_PID, child, &(siginfo_t){}, WEXITED | WNOWAIT));
	expect_reason(child, "exited");
	wait_for_success(child);
}

static void kernel_thread(const void *unused)
{
	CHECK(!strcmp(status_line(2, "Name"), "kthreadd\n"));
	expect_reason(2, "kernel_thread");
}

/* Starts the program at @path once @go is set. Returns a pipe that it closes when it spins. */
static FILE *start_program(const char *path, bool *go, action_t *prepare)
{
	int ends[2];

	TRY(pipe(ends));
	target = shared_memory(sizeof(*target));
	if (!spawn()) {
		TRY(dup2(ends[1], STDOUT_FILENO));
		close(ends[1]);
		prepare();
		STORE(target->tid, getpid());
		WAIT_FOR(!go || LOAD(*go));
		execl(path, path, NULL);
		_exit(1);
	}
	close(ends[1]);
	WAIT_FOR(LOAD(target->tid));
	return fdopen(ends[0], "r");
}

static void wait_for_end(FILE *output)
{
	while (fgetc(output) != EOF)
		;
}

static void compat(const void *unused)
{
	if (access(unwind_fixture("spin-32"), F_OK))
		skip("there is no 32-bit program for this architecture");
	wait_for_end(start_program(unwind_fixture("spin-32"), NULL, move_to_cpu_1));
	expect_reason(target->tid, "compat");
	stop_target();
}

static void in_execve(const void *unused)
{
	bool *go = shared_memory(sizeof(*go));

	capture_init();
	pin_to_cpu(0);
	start_program(unwind_fixture("spin"), go, move_to_cpu_1);
	hold_at("task_rename", target->tid);
	STORE(*go, true);
	WAIT_FOR(is_held());
	/* Not by the iterator, since attaching one can wait for the CPU that is held. */
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	hold_release();
	expect_end("in_execve");
	stop_target();
}

static void sleep_on_stack(void *bottom, size_t size)
{
	ucontext_t context;

	CHECK(bottom != MAP_FAILED);
	TRY(getcontext(&context));
	context.uc_stack = (stack_t){ bottom, 0, size };
	makecontext(&context, (void (*)(void))hop, 1, sleep_for_ever);
	setcontext(&context);
}

static void sleep_on_huge_page(void)
{
	const size_t size = read_number(HUGE_PAGE_SIZE);
	char *area = aligned_alloc(size, size);

	CHECK(area);
	TRY(madvise(memset(area, 1, size), size, MADV_COLLAPSE));
	sleep_on_stack(area, size);
}

static void huge_stack(const void *unused)
{
	if (access(HUGE_PAGE_SIZE, F_OK))
		skip("CONFIG_TRANSPARENT_HUGEPAGE is off");
	start_target(NULL, sleep_on_huge_page, 'S');
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	expect_end("whole");
	/* The last frame is the C library's start of a context, and those before it the hop's. */
	CHECK(!memcmp(&stack.addresses.at[depth_of(&stack.addresses) - 4], target->callers.at,
		      3 * sizeof(__u64)));
	stop_target();
}

static void sleep_on_secret_stack(void)
{
	const size_t size = 16 * PAGE;
	int fd = TRY(syscall(SYS_memfd_secret, 0));

	TRY(ftruncate(fd, size));
	sleep_on_stack(mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0), size);
}

static void secret_stack(const void *unused)
{
	if (syscall(SYS_memfd_secret, 0) < 0)
		skip("there is no secret memory");
	start_target(NULL, sleep_on_secret_stack, 'S');
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	expect_end("unreadable");
	/* That frame comes from the registers. With a link register, so can the next. */
	CHECK(depth_of(&stack.addresses) == 1 || depth_of(&stack.addresses) == 2);
	expect_same_from_kfunc(target->tid);
	stop_target();
}

static void expect_peek(const void *address, size_t size, int error, const void *want)
{
	memset(iterator->bss->peeked, '?', sizeof(iterator->bss->peeked));
	iterator->bss->peek_address = (uintptr_t)address;
	iterator->bss->peek_size = size;
	iterator->bss->peek_result = LONG_MIN;
	call_kfunc(target->tid);
	CHECK_EQUAL(iterator->bss->peek_result, error);
	CHECK(!memcmp(iterator->bss->peeked, want, size));
	CHECK_EQUAL(iterator->bss->peeked[size], '?');
}

/* The target writes the first two, reads the third, and never touches the fourth. */
static char *pages;

static void touch_pages(void)
{
	memcpy(pages + PAGE - 3, "across", 6);
	pages[2 * PAGE - 1] = 'x';
	(void)LOAD(pages[2 * PAGE]);
}

static void peek(const void *unused)
{
	pages = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(pages != MAP_FAILED);
	/* It fails on a kernel without huge pages. */
	madvise(pages, 4 * PAGE, MADV_NOHUGEPAGE);
	start_target(touch_pages, sleep_for_ever, 'S');
	expect_peek(pages + PAGE - 3, 6, 0, "across");
	expect_peek(pages + 2 * PAGE - 1, 2, 0, "x\0");
	expect_peek(pages + 3 * PAGE - 1, 2, -EFAULT, "\0\0");
	expect_peek((void *)-1L, 2, -EFAULT, "\0\0");
	expect_peek(NULL, 0, 0, "");
#ifdef __aarch64__
	/* The top byte is a tag. */
	expect_peek(pages + PAGE - 3 + (0x5aUL << 56), 6, 0, "across");
#endif
	stop_target();
}

static struct library library;

static void unmap_and_sleep(void)
{
	unmap_pages(hop);
	for (;;)
		pause();
}

static void start_in_library(void)
{
	hop = load_symbol(library.path, "hop");
	unmap_pages(hop);
	start_target(NULL, unmap_and_sleep, 'S');
}

/* A sample's requests for one file would be refused from the third on. */
static void evicted_tables(const void *type)
{
	library = place_library(type);
	start_in_library();
	for (int i = 0; i < (library.server ? 5 : 1); i++) {
		evict_tables(&library);
		CHECK(call_kfunc(target->tid) > 0);
		for (size_t j = 0; j < iterator->bss->bytes / sizeof(struct user_frame); j++)
			CHECK_EQUAL(iterator->bss->frames[j].flags & ~FRAME_EXACT_IP,
				    FRAME_HAS_BUILD_ID);
		CHECK(has_tables(&library));
		expect_true_stack();
	}
	stop_target();
}

static void evicted_code(const void *unused)
{
	struct addresses before;
	off_t code;

	fs_enter("ext4");
	library.path = "./library";
	copy_file(unwind_fixture("hop-no-fde.so"), library.path);
	hop = load_symbol(library.path, "hop");
	target = shared_memory(sizeof(*target));
	/* backtrace() cannot pass this library, so the truth is a walk with its code in memory. */
	if (!spawn()) {
		STORE(target->tid, getpid());
		hop(unmap_and_sleep);
		_exit(1);
	}
	wait_for_state('S');
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	expect_end("whole");
	before = stack.addresses;
	code = stack.frames[depth_of(&before) - 1].offset;
	for (unsigned int i = 0; i < depth_of(&before); i++)
		if (before.at[i] - ((uintptr_t)hop & -PAGE) < PAGE)
			code = stack.frames[i].offset;

	/* Write access voids the rules. */
	close(TRY(open(library.path, O_WRONLY)));
	library.tables = code;
	unmap_pages(hop);
	evict_tables(&library);
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	expect_end("whole");
	CHECK(before.bytes == stack.addresses.bytes && is_prefix(&before, &stack.addresses));
	CHECK(is_resident(library.path, code));
	stop_target();
}

static void swap_out_stack(void)
{
	int pagemap = TRY(open(text("/proc/%d/pagemap", target->tid), O_RDONLY));
	int process = TRY(syscall(SYS_pidfd_open, target->tid, 0));
	const uintptr_t page = iterator->bss->frames[1].sp / PAGE;
	struct iovec range = { (void *)(page * PAGE), PAGE };
	__u64 entry = 0;

	UNTIL(entry >> 62 & 1) {
		TRY(syscall(SYS_process_madvise, process, &range, 1, MADV_PAGEOUT, 0));
		TRY(pread(pagemap, &entry, sizeof(entry), page * sizeof(entry)));
	}
}

static void read_stack_from_swap(void)
{
	start_target(NULL, sleep_for_ever, 'S');
	CHECK(call_kfunc(target->tid) > 0);
	swap_out_stack();
	expect_undisturbed();
	stop_target();
}

static void stack_in_swap(const void *unused)
{
	if (access("/proc/swaps", F_OK))
		skip("CONFIG_SWAP is off");
	with_swap(read_stack_from_swap);
}

/* If a reader waited for the storage, or could not be killed, the outage would never end. */
static void storage_out(const void *reads)
{
	pid_t reader;

	library = place_library("fuse");
	start_in_library();
	evict_tables(&library);
	STORE(library.server->reads_begun, false);
	STORE(library.server->reads, *(const enum fuse_reads *)reads);
	reader = spawn();
	while (!reader)
		task_stack_of(target->tid, &stack);
	WAIT_FOR(LOAD(library.server->reads_begun));
	stop_child(reader);

	stats_mark();
	for (int i = 0; i < 20; i++) {
		CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
		expect_end("not_resident");
		CHECK_EQUAL(stack.addresses.at[depth_of(&stack.addresses) - 1],
			    target->callers.at[0]);
	}
	CHECK(stat_growth("unwind_readaheads") < 20);
	STORE(library.server->reads, READS_WORK);
	WAIT_FOR(!task_stack_of(target->tid, &stack) && ends_as(&stack, "whole"));
	expect_callers();
	stop_target();
}

/* Unlike a page fault, this keeps mmap_lock while it waits. */
static void *read_own_memory(void *address)
{
	TRY(pread(TRY(open("/proc/self/mem", O_RDONLY)), &(char){}, 1, (uintptr_t)address));
	return NULL;
}

static void stall_under_mmap_lock(void)
{
	/* Binding it later could need the lock. */
	change_address_space();
	start_thread(read_own_memory, map_file(library.path, library.tables & -PAGE, PAGE));
	WAIT_FOR(LOAD(library.server->reads_stalled));
}

static void behind_mmap_lock(const void *unused)
{
	library = place_library("fuse");
	evict_tables(&library);
	STORE(library.server->reads, READS_STALL);
	start_target(stall_under_mmap_lock, change_address_space, 'D');
	expect_peek(&target->tid, sizeof(pid_t), 0, &target->tid);
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	STORE(library.server->reads, READS_WORK);
	/* Without per-VMA locks, nothing can be looked up. */
	if (knobs_on)
		expect_callers();
	else
		CHECK(depth_of(&stack.addresses) || ends_as(&stack, "busy"));
	stop_target();
}

static void *end_when_told(void *unused)
{
	STORE(target->tid, gettid());
	WAIT_FOR(LOAD(target->may_end));
	syscall(SYS_exit, 0);
	return NULL;
}

static void *wait_for_mmap_lock(void *unused)
{
	STORE(target->writer, gettid());
	WAIT_FOR(LOAD(library.server->reads_stalled));
	change_address_space();
	return NULL;
}

/* It has woken whoever joins it, who may reuse its stack while it waits for the lock. */
static void exits_behind_mmap_lock(const void *unused)
{
	pid_t child;

	library = place_library("fuse");
	evict_tables(&library);
	STORE(library.server->reads, READS_STALL);
	target = shared_memory(sizeof(*target));
	child = spawn();
	if (!child) {
		start_thread(end_when_told, NULL);
		start_thread(wait_for_mmap_lock, NULL);
		WAIT_FOR(LOAD(target->tid) && LOAD(target->writer));
		read_own_memory(map_file(library.path, library.tables & -PAGE, PAGE));
		sleep_for_ever();
	}
	WAIT_FOR(LOAD(library.server->reads_stalled));
	WAIT_FOR(*status_line(target->writer, "State") == 'D');
	STORE(target->may_end, true);
	wait_for_state('D');
	CHECK_EQUAL(task_stack_of(target->tid, &stack), 0);
	STORE(library.server->reads, READS_WORK);
	expect_end("exited");
	stop_child(child);
}

static void become_somebody(void)
{
	TRY(setresgid(SOMEBODY, SOMEBODY, SOMEBODY));
	TRY(setresuid(SOMEBODY, SOMEBODY, SOMEBODY));
	TRY(prctl(PR_SET_DUMPABLE, 1));
	TRY(prctl(PR_SET_PDEATHSIG, SIGKILL));
}

struct descriptors {
	int kernel_stack, user_stack, iterator;
};

static void act_as(uid_t user)
{
	TRY(seteuid(0));
	TRY(setegid(user));
	TRY(seteuid(user));
}

static struct descriptors open_as(uid_t user)
{
	struct bpf_link *link = bpf_program__attach_iter(iterator->progs.sleepable, NULL);
	struct descriptors opened;

	CHECK(link);
	act_as(user);
	opened.kernel_stack = TRY(open(text("/proc/%d/stack", target->tid), O_RDONLY));
	opened.user_stack = TRY(open(text("/proc/%d/user_stack", target->tid), O_RDONLY));
	opened.iterator = TRY(bpf_iter_create(bpf_link__fd(link)));
	act_as(0);
	return opened;
}

static void expect_access(struct descriptors opened, uid_t reader, int error)
{
	long bytes;

	act_as(reader);
	CHECK_EQUAL(read(opened.kernel_stack, &(char){}, 1) < 0 ? -errno : 0, error);
	CHECK_EQUAL(task_stack_read(opened.user_stack, &stack), error);
	iterator->bss->peek_address = 0;
	iterator->bss->peek_size = 1;
	bytes = read_iterator(opened.iterator, target->tid, sizeof(iterator->bss->frames));
	CHECK(error ? bytes == error : bytes > 0);
	CHECK_EQUAL(iterator->bss->peek_result, error ?: -EFAULT);
	act_as(0);
}

static void access_rules(const void *unused)
{
	bool *go = shared_memory(sizeof(*go));
	struct descriptors before_exec;
	FILE *output;

	if (access("/proc/self/stack", F_OK))
		skip("CONFIG_STACKTRACE is off");
	copy_file(unwind_fixture("spin"), "setuid");
	TRY(chmod("setuid", 04755));
	TRY(chmod(".", 0755));
	output = start_program("./setuid", go, become_somebody);
	expect_access(open_as(SOMEBODY), SOMEBODY, -EACCES);
	expect_access(open_as(SOMEBODY), 0, -EACCES);
	expect_access(open_as(0), SOMEBODY + 1, -EPERM);
	expect_access(open_as(0), SOMEBODY, 0);

	before_exec = open_as(0);
	STORE(*go, true);
	wait_for_end(output);
	expect_access(before_exec, SOMEBODY, -EPERM);
	expect_access(open_as(0), 0, 0);
	stop_target();
}

static void expect_refused(const char *program)
{
	struct iter_stack *other = iter_stack__open();

	CHECK(other);
	libbpf_set_print(NULL);
	bpf_program__set_autoload(bpf_object__find_program_by_name(other->obj, program), true);
	CHECK_EQUAL(iter_stack__load(other), -EACCES);
}

static void bad_calls(const void *unused)
{
	struct bpf_program *program = iterator->progs.sleepable;
	const size_t one_frame = sizeof(struct user_frame);

	start_target(NULL, sleep_for_ever, 'S');
	CHECK_EQUAL(read_iterator(open_iterator(program), target->tid, 8), -EINVAL);
	CHECK_EQUAL(read_iterator(open_iterator(program), target->tid, one_frame), one_frame);
	CHECK_EQUAL(iterator->bss->end, END_FULL);
	stop_target();

	expect_refused("not_sleepable");
	expect_refused("other_iterator");
}

int main(int argc, char **argv)
{
	static const enum fuse_reads stall = READS_STALL, error = READS_FAIL;

	unwind_cases_init(0);
	hop = load_symbol(unwind_fixture("hop.so"), "hop");
	learn_loaded_ids();
	iterator = iter_stack__open_and_load();
	CHECK(iterator);

	for (size_t i = 0; i < ARRAY_SIZE(states); i++)
		test_add(in_state, &states[i], BOTH_WAYS, "a task that %s", states[i].description);
	test_add(frozen, NULL, KNOBS_ON, "a task that is frozen by its cgroup");
	test_add(itself, NULL, KNOBS_ON, "the reader itself");
	test_add(under_uretprobe, NULL, KNOBS_ON, "a task under a uretprobe");
	test_add(with_gap, NULL, KNOBS_ON, "a guess is shown as a gap");
	test_add(zombie, NULL, KNOBS_ON, "a zombie has a reason");
	test_add(kernel_thread, NULL, KNOBS_ON, "a kernel thread has a reason");
	test_add(compat, NULL, KNOBS_ON, "a 32-bit task has a reason");
	test_add(in_execve, NULL, KNOBS_ON, "a task in execve() has a reason");
	test_add(huge_stack, NULL, KNOBS_ON, "a stack on a huge page is read");
	test_add(secret_stack, NULL, KNOBS_ON, "a stack in secret memory is not read");
	test_add(peek, NULL, KNOBS_ON, "memory is read only where it is mapped");
	test_add(evicted_tables, "ext4", BOTH_WAYS, "evicted tables are read, on ext4");
	test_add(evicted_tables, "fuse", KNOBS_ON, "evicted tables are read each time, on fuse");
	test_add(evicted_code, NULL, KNOBS_ON, "evicted code without tables is read");
	test_add(stack_in_swap, NULL, KNOBS_ON, "a stack in swap is read");
	test_add(storage_out, &stall, KNOBS_ON, "storage that stalls costs only its own frames");
	test_add(storage_out, &error, KNOBS_ON, "storage that fails costs only its own frames");
	test_add(behind_mmap_lock, NULL, BOTH_WAYS, "a task that is stuck behind mmap_lock");
	test_add(exits_behind_mmap_lock, NULL, KNOBS_ON, "and one that is exiting has a reason");
	test_add(access_rules, NULL, KNOBS_ON, "access is as for /proc/PID/stack");
	test_add(bad_calls, NULL, KNOBS_ON, "a bad size and other programs are refused");
	test_run_all(argc, argv);
}
