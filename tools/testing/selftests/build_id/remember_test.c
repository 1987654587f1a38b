// SPDX-License-Identifier: GPL-2.0
/* Answers that a CPU keeps from one stack to the next, and all that must end them. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "lib/capture.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"
#include "progs/remember.h"
#include "remember.skel.h"

/* Answers last for a second. Stacks that are further apart than this prove nothing. */
#define FRESH_SECONDS 0.8
#define EXPIRED_US 1100000
#define ATTEMPTS 10

#define CPU1_ONLINE "/sys/devices/system/cpu/cpu1/online"

enum seed { OLD, NEW };

static struct remember *skeleton;
static double first_stack;

static void start_afresh(void)
{
	change_address_space();
	first_stack = now();
}

static bool is_fresh(void)
{
	return now() - first_stack < FRESH_SECONDS;
}

static bool try_again(int attempt)
{
	if (attempt == ATTEMPTS)
		skip("this machine is too slow to take two stacks before the answers expire");
	return true;
}

/* Repeats the statement that follows, until it breaks out. */
#define EACH_ATTEMPT for (int attempt_ = 0; try_again(attempt_); attempt_++)

static void need_counters(void)
{
	if (!has_stats())
		skip("the C lookup remembers nothing");
}

static void expect_page(const char *address, uint64_t seed, unsigned int page)
{
	expect_valid(capture_address(address, HOW()), 0, id_from_seed(seed), page * PAGE);
}

static void expect_no_file(const char *address, const char *reason)
{
	expect_raw(capture_address(address, HOW()), 0);
	expect_growth(reason, 1);
}

static void map_over(char *address, const char *path, unsigned int page, unsigned int pages)
{
	const int flags = MAP_PRIVATE | MAP_FIXED | (path ? 0 : MAP_ANONYMOUS);
	int fd = path ? TRY(open(path, O_RDONLY)) : -1;

	CHECK(mmap(address, pages * PAGE, PROT_READ | PROT_EXEC, flags, fd, page * PAGE) ==
	      address);
	close(fd);
}

static char *reserve(unsigned int pages)
{
	char *area = mmap(NULL, pages * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(area != MAP_FAILED);
	return area;
}

/* Two frames in each of @files files, then one in the vDSO and one in anonymous memory. */
static void build_chain(struct chain *chain, unsigned int files)
{
	for (unsigned int i = 0; i < files; i++)
		chain_push(chain, image_map_new(text("%u", i), i));
	for (unsigned int i = 0; i < files; i++)
		chain_push(chain, (char *)chain->frames[i].address + 1);
	chain_push(chain, (char *)dump_vdso(getpid(), "vdso"));
	chain_push(chain, reserve(1));
}

static void expect_chain(const struct stack *stack, unsigned int files)
{
	for (unsigned int i = 0; i < 2 * files; i++)
		expect_valid(stack, i, id_from_seed(i % files), PAGE + i / files);
	CHECK(frame_is_valid(stack, 2 * files));
	expect_raw(stack, 2 * files + 1);
}

static void repeated_stack(const void *unused)
{
	const unsigned int files = 40;
	struct chain chain = {};

	need_counters();
	pin_to_cpu(0);
	build_chain(&chain, files);
	EACH_ATTEMPT {
		start_afresh();
		expect_chain(capture_chain(&chain, HOW()), files);
		expect_growth("vmas", files + 2);
		expect_chain(capture_chain(&chain, HOW()), files);
		if (is_fresh())
			break;
	}
	expect_growth("vmas", 0);
	expect_growth("frames_*_lock", 0);
	expect_growth("frames_remembered", 2 * files + 1);
	expect_growth("frames_cache", 2 * files);
	expect_growth("frames_vdso", 1);
	expect_growth("raw_anonymous", 1);

	usleep(EXPIRED_US);
	expect_chain(capture_chain(&chain, HOW()), files);
	expect_growth("vmas", files + 2);
	expect_growth("frames_remembered", 0);
}

static void repeated_in_context(const void *argument)
{
	const struct how *how = argument;
	const unsigned int files = 3;
	struct chain chain = {};

	need_counters();
	build_chain(&chain, files);
	/* The host may stop the guest between the two. */
	UNTIL(stat_growth("frames_remembered")) {
		const struct stack *stack;

		change_address_space();
		stack = capture_chain(&chain, *how);
		expect_chain(stack, files);
		expect_chain(stack->second, files);
	}
	expect_growth("vmas", files + 2);
	expect_growth("frames_vma_lock", 2 * files + 1);
	expect_growth("frames_remembered", 2 * files + 1);
	expect_growth("deferred_*", 0);
}

static const struct setting {
	bool vma_lock, cache;
	const char *lock, *origin;
} settings[] = {
	{ false, false, "frames_mmap_lock", "frames_page_cache" },
	{ false, true, "frames_mmap_lock", "frames_cache" },
	{ true, false, "frames_vma_lock", "frames_page_cache" },
};

static void switched_off(const void *argument)
{
	const struct setting *setting = argument;
	char *map = image_map_new("file", OLD);

	pin_to_cpu(0);
	EACH_ATTEMPT {
		set_knobs(true, true);
		map_over(map, "file", 1, 1);
		start_afresh();
		expect_page(map, OLD, 1);
		set_knobs(setting->vma_lock, setting->cache);
		for (int stack = 0; stack < 2; stack++) {
			expect_page(map, OLD, 1);
			expect_growth("vmas", 1);
			expect_growth(setting->lock, 1);
			expect_growth(setting->origin, 1);
			expect_growth("frames_remembered", 0);
		}
		if (is_fresh())
			break;
	}
}

/* Each change starts from three pages at `area`: pages 1 and 2 of "file", and anonymous memory. */
static char *area;

static void map_other_file(void)
{
	map_over(area, "other", 1, 1);
	expect_page(area, NEW, 1);
	expect_page(area + PAGE, OLD, 2);
}

static void map_other_offset(void)
{
	map_over(area, "file", 7, 2);
	expect_page(area + PAGE, OLD, 8);
}

static void map_anonymous(void)
{
	map_over(area + PAGE, NULL, 0, 1);
	expect_no_file(area + PAGE, "raw_anonymous");
	expect_page(area, OLD, 1);
}

static void map_over_anonymous(void)
{
	map_over(area + 2 * PAGE, "other", 1, 1);
	expect_page(area + 2 * PAGE, NEW, 1);
}

static void unmap(void)
{
	TRY(munmap(area + PAGE, PAGE));
	expect_no_file(area + PAGE, "raw_unmapped");
	map_over(area + PAGE, "other", 1, 1);
	expect_page(area + PAGE, NEW, 1);
}

static void move(void)
{
	CHECK(mremap(area, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, area + PAGE) == area + PAGE);
	expect_page(area + PAGE, OLD, 1);
	expect_no_file(area, "raw_unmapped");
}

static void shrink(void)
{
	CHECK(mremap(area, 2 * PAGE, PAGE, 0) == area);
	expect_no_file(area + PAGE, "raw_unmapped");
}

static void migrate(void)
{
	pin_to_cpu(1);
	expect_page(area, OLD, 1);
	map_other_file();
	pin_to_cpu(0);
	expect_page(area, NEW, 1);
}

static void rewrite(void)
{
	image_create("file", NEW);
	expect_page(area, NEW, 1);
}

static void rewrite_from_other_cpu(void)
{
	pin_to_cpu(1);
	image_create("file", NEW);
	pin_to_cpu(0);
	expect_page(area, NEW, 1);
}

/* The second stack is parsed, and no entry is left whose removal could end its answer. */
static void rewrite_twice(void)
{
	int fd = TRY(open("file", O_WRONLY));

	expect_page(area, OLD, 1);
	image_write(fd, NEW);
	expect_page(area, NEW, 1);
	close(fd);
}

static void cut_short(void)
{
	TRY(truncate("file", offsetof(struct image, note.id)));
	expect_no_file(area, "raw_truncated");
}

/* Emptying the cache leaves no entry for the writer to remove. */
static void rewrite_while_cache_is_off(void)
{
	set_knobs(true, false);
	image_create("file", NEW);
	set_knobs(true, true);
	expect_page(area, NEW, 1);
}

static void change_while_vma_lock_is_off(void)
{
	set_knobs(false, true);
	map_other_file();
	set_knobs(true, true);
	expect_page(area, NEW, 1);
}

static const struct change {
	void (*run)(void);
	const char *description;
} changes[] = {
	{ map_other_file, "MAP_FIXED of another file" },
	{ map_other_offset, "MAP_FIXED of another part of the file" },
	{ map_anonymous, "MAP_FIXED of anonymous memory" },
	{ map_over_anonymous, "MAP_FIXED over anonymous memory" },
	{ unmap, "munmap" },
	{ move, "mremap to another address" },
	{ shrink, "mremap to a smaller size" },
	{ migrate, "a change made while on another CPU" },
	{ rewrite, "a rewrite of the file" },
	{ rewrite_from_other_cpu, "a rewrite of the file from another CPU" },
	{ rewrite_twice, "a write to a file that was open already" },
	{ cut_short, "truncation" },
	{ rewrite_while_cache_is_off, "a rewrite while the cache is off" },
	{ change_while_vma_lock_is_off, "a change while vma_lock is 0" },
};

static void remember_area(void)
{
	image_create("file", OLD);
	map_over(area, "file", 1, 2);
	map_over(area + 2 * PAGE, NULL, 0, 1);
	start_afresh();
	expect_page(area, OLD, 1);
	expect_no_file(area + 2 * PAGE, "raw_anonymous");
	expect_page(area + PAGE, OLD, 2);
	if (is_fresh())
		expect_growth("frames_remembered", 1);
}

static void set_up_area(int cpu)
{
	pin_to_cpu(cpu);
	area = reserve(3);
	image_create("other", NEW);
}

static void after_change(const void *argument)
{
	const struct change *change = argument;

	set_up_area(0);
	EACH_ATTEMPT {
		remember_area();
		change->run();
		if (is_fresh())
			break;
	}
}

static void after_hotplug(const void *unused)
{
	set_up_area(1);
	remember_area();
	pin_to_cpu(0);
	write_text(CPU1_ONLINE, "0");
	/* Nothing here may fail, or the CPU would stay away. */
	mmap(area, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, open("other", O_RDONLY),
	     PAGE);
	write_text(CPU1_ONLINE, "1");
	pin_to_cpu(1);
	expect_page(area, NEW, 1);
	EACH_ATTEMPT {
		remember_area();
		if (is_fresh())
			break;
	}
}

static void after_gaining_an_id(const void *unused)
{
	set_up_area(0);
	EACH_ATTEMPT {
		copy_file(fixture_path("no-id"), "file");
		map_over(area, "file", 1, 1);
		start_afresh();
		expect_no_file(area, "raw_no_id");
		rewrite();
		if (is_fresh())
			break;
	}
}

/* Children of one parent count their changes from the same number. */
static __u64 mm_of_child_that_maps(const char *path, enum seed seed)
{
	pid_t child = spawn();

	if (!child) {
		skeleton->bss->tid = getpid();
		map_over(area, path, 1, 1);
		expect_page(area, seed, 1);
		_exit(0);
	}
	wait_for_success(child);
	CHECK(skeleton->bss->freed_mm);
	return skeleton->bss->freed_mm;
}

static void reused_mm(const void *unused)
{
	set_up_area(0);
	image_create("file", OLD);
	CHECK(bpf_program__attach(skeleton->progs.on_exit));
	EACH_ATTEMPT {
		start_afresh();
		if (mm_of_child_that_maps("file", OLD) == mm_of_child_that_maps("other", NEW) &&
		    is_fresh())
			break;
	}
}

static void after_exec(const void *unused)
{
	const struct fixture *programs[] = { fixture_load("relay-a"), fixture_load("relay-b") };
	const struct bpf_stack_build_id *frames = skeleton->bss->exec_frames;
	char *argv[EXECS_MAX + 1] = {};
	pid_t child;

	for (int i = 0; i < EXECS_MAX; i++)
		argv[i] = programs[i % 2]->path;
	pin_to_cpu(0);
	CHECK(bpf_program__attach(skeleton->progs.on_exec));
	child = spawn();
	if (!child) {
		skeleton->bss->tid = getpid();
		TRY(execv(argv[0], argv));
	}
	wait_for_success(child);
	CHECK_EQUAL(skeleton->bss->execs, EXECS_MAX);
	for (int i = 0; i < EXECS_MAX; i++) {
		const struct stack stack = { .length = 1, .frames = { frames[i] } };

		/* The entry point is the same in both. */
		expect_valid(&stack, 0, programs[i % 2]->id, frames[0].offset);
	}
}

static void too_many_files(const void *unused)
{
	static struct chain chains[3];
	const unsigned int length = STACK_MAP_FRAMES - 1;

	pin_to_cpu(0);
	for (unsigned int i = 0; i < ARRAY_SIZE(chains) * length; i++)
		chain_push(&chains[i / length], image_map_new(text("%u", i), i));
	/* Each stack twice running, and then again after the others. */
	for (unsigned int turn = 0; turn < 4 * ARRAY_SIZE(chains); turn++) {
		const unsigned int which = turn / 2 % ARRAY_SIZE(chains);
		const struct stack *stack = capture_chain(&chains[which], HOW());

		for (unsigned int i = 0; i < length; i++)
			expect_valid(stack, i, id_from_seed(which * length + i), PAGE);
	}
}

/* Every third file is a memfd, so that each lookup has answers to write down. */
static void build_halves(struct chain *chain)
{
	for (unsigned int i = 0; i < NR_HALVES * HALF_FRAMES; i++) {
		struct bpf_stack_build_id *frame =
			&skeleton->bss->expected[i / HALF_FRAMES][i % HALF_FRAMES];
		char *path = text("%u", i);

		image_create(path, i);
		chain_push(chain, i % 3 ? map_file(path, PAGE, PAGE) :
					  map_fd(memfd_copy(path), PAGE, PAGE));
		*frame = (struct bpf_stack_build_id){ BPF_STACK_BUILD_ID_VALID, .offset = PAGE };
		memcpy(frame->build_id, id_from_seed(i).bytes, ID_MAX);
	}
	skeleton->bss->chain_head = chain->frames[0].address;
}

static pid_t start_sending_nmis(void)
{
	pid_t sender = spawn();

	if (sender)
		return sender;
	pin_to_cpu(0);
	for (;;) {
		send_nmi();
		usleep(1000);
	}
}

static void interrupted_lookup(const void *argument)
{
	const bool by_nmi = *(const enum context *)argument == IN_NMI;
	struct remember__bss *shared = skeleton->bss;
	struct chain chain = {};
	unsigned int calls = 0;
	pid_t sender = 0;

	need_counters();
	build_halves(&chain);
	pin_to_cpu(1);
	shared->tid = gettid();
	shared->interruptions = 0;
	memset(shared->wrong, 0, sizeof(shared->wrong));
	CHECK(bpf_program__attach(skeleton->progs.on_syscall));
	if (by_nmi) {
		attach_nmi(skeleton->progs.on_nmi);
		sender = start_sending_nmis();
	} else {
		attach_perf(skeleton->progs.on_timer, timer_event(200), 0, -1);
	}
	stats_mark();
	UNTIL(LOAD(shared->interruptions) >= (by_nmi ? 30 : 100)) {
		chain_syscall(&chain, SYS_getppid);
		if (++calls % 2)
			change_address_space();
	}
	shared->tid = 0;
	if (sender)
		stop_child(sender);
	ksft_print_msg("%u interruptions had no stack\n", shared->unwalked);
	expect_growth("raw_*", 0);
	CHECK_EQUAL(shared->wrong[IN_TASK], 0);
	CHECK_EQUAL(shared->wrong[IN_INTERRUPT], 0);
	expect_some_growth("frames_remembered");
}

int main(int argc, char **argv)
{
	static const enum context interrupts[] = { IN_NMI, IN_TIMER, IN_RAW_TRACEPOINT };

	scratch_init();
	capture_init();
	skeleton = remember__open_and_load();
	CHECK(skeleton);
	test_add(repeated_stack, NULL, WITH_CACHE,
		 "a repeated stack of 40 files takes no lock, until its answers expire");
	for (size_t i = 0; i < ARRAY_SIZE(interrupts); i++) {
		const struct how how = { interrupts[i], .twice = true };

		test_add(repeated_in_context, KEEP(how), WITH_CACHE,
			 "a repeated stack takes no lock in %s", context_names[how.context]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
		test_add(switched_off, &settings[i], WITH_CACHE,
			 "no file is remembered with vma_lock at %d and build_id_cache at %d",
			 settings[i].vma_lock, settings[i].cache);
	for (size_t i = 0; i < ARRAY_SIZE(changes); i++)
		test_add(after_change, &changes[i], WITH_CACHE, "no answer outlives %s",
			 changes[i].description);
	test_add(after_gaining_an_id, NULL, WITH_CACHE, "no answer outlives a file gaining an ID");
	test_add(after_exec, NULL, WITH_CACHE, "no answer outlives exec");
	test_add(reused_mm, NULL, WITH_CACHE, "no answer passes to a new mm at the same address");
	test_add(too_many_files, NULL, BOTH_WAYS, "more files than can be remembered resolve");
	test_add(interrupted_lookup, &interrupts[0], WITH_CACHE,
		 "an NMI in the middle of a lookup spoils neither");
	test_add(interrupted_lookup, &interrupts[1], WITH_CACHE,
		 "a timer event in the middle of a lookup spoils neither");
	test_add(after_hotplug, NULL, WITH_CACHE,
		 "no answer outlives a change while a CPU is offline");
	test_run_all(argc, argv);
}
