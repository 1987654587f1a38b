// SPDX-License-Identifier: GPL-2.0
/* Whose addresses a lookup may resolve: other tasks, kernel threads, exec and exit. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "lib/capture.h"
#include "lib/events.h"
#include "lib/files.h"
#include "lib/fixture.h"
#include "lib/kernel.h"
#include "lib/mounts.h"
#include "lib/runner.h"
#include "progs/records.h"
#include "tasks.skel.h"

#define MAX_TASKS 8192

static void *sleep_for_ever(void *tid)
{
	STORE(*(pid_t *)tid, gettid());
	for (;;)
		pause();
}

static bool is_asleep(pid_t tid)
{
	return file_has_text(text("/proc/%d/status", tid), "(sleeping)");
}

static void other_tasks(const void *program)
{
	static const struct bpf_stack_build_id zeroes[4];
	struct task_record *records = shared_memory(MAX_TASKS * sizeof(*records));
	int iterator = open_iterator((struct bpf_program *)program);
	pid_t thread = 0, process;
	struct chain chain = {};
	size_t size = 0;
	int found = 0;
	long got;

	/* Both have the same file at the same address, so a wrong lookup would succeed. */
	chain_push(&chain, image_map_new("file", 1));
	process = spawn();
	if (!process)
		sleep_for_ever(&thread);
	start_thread(sleep_for_ever, &thread);
	WAIT_FOR(LOAD(thread) && is_asleep(thread) && is_asleep(process));

	while ((got = chain_syscall(&chain, SYS_read, iterator, (long)records + size,
				    MAX_TASKS * sizeof(*records) - size)))
		size += TRY(got);

	for (struct task_record *task = records; task < records + size / sizeof(*task); task++) {
		if (task->tid == gettid()) {
			CHECK_EQUAL(task->frames[1].status, BPF_STACK_BUILD_ID_VALID);
			CHECK(!memcmp(task->frames[1].build_id, id_from_seed(1).bytes, ID_MAX));
			found++;
			continue;
		}
		CHECK(!memcmp(task->frames, zeroes, sizeof(zeroes)));
		/* Kernel threads have no user registers. */
		CHECK(task->user_ret == -EOPNOTSUPP || task->user_ret == -EFAULT);
		if (task->tid == thread || task->tid == process) {
			CHECK_EQUAL(task->user_ret, -EOPNOTSUPP);
			CHECK(task->kernel_ret > 0);
			found++;
		}
	}
	CHECK_EQUAL(found, 3);
	stop_child(process);
}

static const struct stack *capture_worker(struct how how)
{
	how.context = IN_RAW_TRACEPOINT;
	how.tracepoint = "workqueue_execute_start";
	capture_arm(ANY_WORKER, NULL, how);
	UNTIL(capture_is_done())
		write_text("/proc/sys/vm/stat_refresh", "1");
	return capture_collect();
}

static void kernel_thread(const void *unused)
{
	const struct stack *stack;

	CHECK_EQUAL(capture_worker(HOW(.helper = GET_STACK))->ret, 0);
	CHECK_EQUAL(capture_worker(HOW(.helper = GET_TASK_STACK))->ret, -EFAULT);
	CHECK_EQUAL(capture_worker(HOW(.helper = GET_STACKID))->ret, -EFAULT);
	stack = capture_worker(HOW(.helper = GET_STACKID, .kernel_stack = true));
	CHECK(stack->length > 0);
	for (unsigned int i = 0; i < stack->length; i++) {
		static const uint8_t zeroes[ID_MAX];

		CHECK_EQUAL(stack->frames[i].status, BPF_STACK_BUILD_ID_IP);
		CHECK((long)stack->frames[i].ip < 0);
		CHECK(!memcmp(stack->frames[i].build_id, zeroes, ID_MAX));
	}
	expect_growth("raw_no_mm", stack->length);
}

/* What this guards against is a report from PROVE_RCU. */
static void workqueue_callback(const void *tasks)
{
	const struct tasks *skeleton = tasks;
	char byte;

	CHECK_EQUAL(read(open_iterator(skeleton->progs.start_callback), &byte, 1), 0);
	WAIT_FOR(LOAD(skeleton->bss->callback_ret));
	CHECK(skeleton->bss->callback_ret > 0);
}

/* Takes a child's stack where it first passes @tracepoint, after a system call from a chain. */
static const struct stack *capture_child(const char *tracepoint, const struct chain *chain,
					 const long call[7])
{
	uint32_t *go = shared_memory(sizeof(*go));
	const struct stack *stack;
	pid_t child = spawn();

	if (!child) {
		WAIT_FOR(LOAD(*go));
		chain_call(chain, call);
		_exit(KSFT_FAIL);
	}
	capture_arm(child, NULL, HOW(IN_RAW_TRACEPOINT, tracepoint));
	STORE(*go, 1);
	stack = capture_collect();
	stop_child(child);
	return stack;
}

static const struct stack *capture_exec(const char *tracepoint)
{
	/* With no argument, it ends at once. */
	static const char *const argv[] = { "./new", NULL };
	const long call[7] = { SYS_execve, (long)argv[0], (long)argv };
	struct chain chain = {};

	copy_file(fixture_path("workload-static"), "new");
	chain_push(&chain, image_map_new("file", 1));
	return capture_child(tracepoint, &chain, call);
}

static void early_in_exec(const void *unused)
{
	expect_valid(capture_exec("sched_prepare_exec"), 1, id_from_seed(1), PAGE);
}

static void late_in_exec(const void *unused)
{
	/* When the vDSO is placed, the new program's text is where the old one's was. */
	const struct stack *stack = capture_exec("vm_unmapped_area");

	expect_all_raw(stack);
	expect_growth("raw_exec", stack->length);
}

static void after_exec(const void *unused)
{
	const struct stack *stack = capture_exec("sched_process_exec");

	if (!frame_has_id(stack, 0, fixture_load("workload-static")->id))
		fail_frame(stack, 0, "in the new program");
}

static void during_exit(const void *unused)
{
	const long call[7] = { SYS_exit_group };
	struct chain chain = {};

	chain_push(&chain, image_map_new("file", 1));
	CHECK_EQUAL(capture_child("exit_mmap", &chain, call)->ret, 0);
	expect_growth("frames_*", 0);
}

int main(int argc, char **argv)
{
	struct tasks *skeleton;

	scratch_init();
	capture_init();
	skeleton = tasks__open_and_load();
	CHECK(skeleton);
	test_add(other_tasks, skeleton->progs.each_task, BOTH_WAYS,
		 "a task iterator gets no user stack but its caller's");
	test_add(other_tasks, skeleton->progs.each_task_sleepable, BOTH_WAYS,
		 "a sleepable task iterator gets no user stack but its caller's");
	test_add(kernel_thread, NULL, BOTH_WAYS,
		 "a kernel thread has no user stack, and its kernel stack is raw_no_mm");
	test_add(workqueue_callback, skeleton, KNOBS_ON, "a bpf_wq callback gets its kernel stack");
	test_add(early_in_exec, NULL, BOTH_WAYS, "early in exec, frames are the old program's");
	test_add(late_in_exec, NULL, BOTH_WAYS, "old registers in the new mm are raw_exec");
	test_add(after_exec, NULL, BOTH_WAYS, "at the end of exec, frames are the new program's");
	test_add(during_exit, NULL, BOTH_WAYS, "a task whose mm is gone has no user stack");
	test_run_all(argc, argv);
}
