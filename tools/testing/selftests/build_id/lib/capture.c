// SPDX-License-Identifier: GPL-2.0
#include <bpf/bpf.h>
#include <sys/syscall.h>
#include <time.h>

#include "capture.h"
#include "capture.skel.h"
#include "events.h"
#include "files.h"
#include "kernel.h"

#define TIMER_HZ 500

const char *const context_names[NR_CONTEXTS] = {
	[IN_SYSCALL] = "a raw tracepoint",
	[IN_TRACEPOINT] = "a tracepoint",
	[IN_RAW_TRACEPOINT] = "sched_switch",
	[IN_TIMER] = "a timer event",
	[IN_TIMER_CALLCHAIN] = "a timer event with a callchain",
	[IN_CYCLES] = "a PMU cycles event",
	[IN_NMI] = "an NMI",
	[IN_SLEEPABLE] = "a sleepable uprobe",
	[IN_SLEEPABLE_SYSCALL] = "a sleepable tracepoint",
};

const char *const helper_names[NR_HELPERS] = {
	[GET_STACK] = "bpf_get_stack",
	[GET_STACKID] = "bpf_get_stackid",
	[GET_TASK_STACK] = "bpf_get_task_stack",
};

static struct capture *skeleton;
static struct bpf_link *trigger, *nested, *holder;
static struct how current;

bool may_sleep(enum context context)
{
	return context == IN_SLEEPABLE || context == IN_SLEEPABLE_SYSCALL;
}

bool interrupts_are_off(enum context context)
{
	return context != IN_SYSCALL && context != IN_TRACEPOINT && !may_sleep(context);
}

bool lock_is_forbidden(enum context context)
{
	return is_preempt_rt() && has_stats() && !read_number(VMA_LOCK_KNOB) &&
	       interrupts_are_off(context);
}

void capture_init(void)
{
	skeleton = capture__open();
	CHECK(skeleton);
	/* Older versions of libbpf have no section name for this. */
	TRY(bpf_program__set_flags(skeleton->progs.on_syscall_sleepable, BPF_F_SLEEPABLE));
	if (capture__load(skeleton))
		fail("cannot load the BPF programs: %m");
	attach_raw_tracepoint(skeleton->progs.on_syscall, "sys_enter");
	attach_chain_probe(skeleton->progs.on_uprobe, -1);
}

static struct bpf_link *attach_trigger(pid_t tid)
{
	struct perf_event_attr timer = timer_event(TIMER_HZ);
	struct bpf_link *link;

	switch (current.context) {
	case IN_TRACEPOINT:
		link = bpf_program__attach(skeleton->progs.on_tracepoint);
		CHECK(link);
		return link;
	case IN_SLEEPABLE_SYSCALL:
		return attach_raw_tracepoint(skeleton->progs.on_syscall_sleepable, "sys_enter");
	case IN_RAW_TRACEPOINT:
		return attach_raw_tracepoint(skeleton->progs.on_raw_tracepoint,
					     current.tracepoint ?: "sched_switch");
	case IN_TIMER_CALLCHAIN:
		timer.sample_type = PERF_SAMPLE_CALLCHAIN;
		timer.exclude_callchain_kernel = 1;
		return attach_perf(skeleton->progs.on_perf_event, timer, tid, -1);
	case IN_TIMER:
		return attach_perf(skeleton->progs.on_perf_event, timer, tid, -1);
	case IN_CYCLES:
		return attach_perf(skeleton->progs.on_perf_event, cycles_event(), tid, -1);
	case IN_NMI:
		return attach_nmi(skeleton->progs.on_nmi);
	default:
		return NULL;
	}
}

void capture_arm(pid_t tid, const struct chain *chain, struct how how)
{
	/* Neither perf's PERF_CONTEXT_USER nor the address in chain_*() is of interest. */
	unsigned int skip = (how.context == IN_TIMER_CALLCHAIN) + !!chain;
	struct capture__bss *shared = skeleton->bss;

	current = how;
	shared->state = CAPTURE_IDLE;
	shared->done = 0;
	shared->nested_lookups = 0;
	memset(shared->results, 0xff, sizeof(shared->results));
	shared->request = (struct capture_request){
		.tid = tid,
		.context = how.context,
		.helper = how.helper,
		.twice = how.twice,
		.misalign = how.misalign,
		.find_vma = how.find_vma,
		.flags = how.flags | skip | (how.kernel_stack ? 0 : BPF_F_USER_STACK),
		.first_ip = chain ? chain->frames[0].address : 0,
	};
	trigger = attach_trigger(tid);
	if (how.nested_in)
		nested = attach_raw_tracepoint(skeleton->progs.on_nested, how.nested_in);
	stats_mark();
	STORE(shared->state, CAPTURE_ARMED);
}

bool capture_is_running(void)
{
	return LOAD(skeleton->bss->state) == CAPTURE_RUNNING;
}

bool capture_is_done(void)
{
	return LOAD(skeleton->bss->done);
}

int capture_stack_map(void)
{
	return bpf_map__fd(skeleton->maps.stacks);
}

void read_stack_map(long stack_id, struct stack *stack)
{
	__u32 key = stack_id;

	memset(stack->frames, 0, sizeof(stack->frames));
	TRY(bpf_map_lookup_elem(capture_stack_map(), &key, stack->frames));
	stack->length = 0;
	while (stack->frames[stack->length].status != BPF_STACK_BUILD_ID_EMPTY)
		stack->length++;
}

static void unpack(const struct capture_result *result, struct stack *stack)
{
	static const struct bpf_stack_build_id zeroes[CAPTURE_MAX_FRAMES];
	const struct capture__bss *shared = skeleton->bss;

	*stack = (struct stack){ .ret = result->ret, .find_vma_ret = shared->find_vma_ret };
	memcpy(stack->ips, shared->ips, sizeof(stack->ips));
	if (current.helper != GET_STACKID) {
		memcpy(stack->frames, result->buffer + current.misalign, sizeof(stack->frames));
		stack->length = stack->ret < 0 ? 0 : stack->ret / sizeof(stack->frames[0]);
		if (memcmp(&stack->frames[stack->length], zeroes,
			   sizeof(zeroes) - stack->length * sizeof(zeroes[0])))
			fail("the buffer is not zero after the last frame");
	} else if (stack->ret >= 0) {
		read_stack_map(stack->ret, stack);
	}
}

static void forget(const struct stack *stack)
{
	__u32 key = stack->ret;

	if (current.helper == GET_STACKID && !current.keep && stack->ret >= 0)
		bpf_map_delete_elem(capture_stack_map(), &key);
}

bool capture_cancel(void)
{
	bpf_link__destroy(trigger);
	bpf_link__destroy(nested);
	trigger = NULL;
	nested = NULL;
	skeleton->bss->state = CAPTURE_IDLE;
	return capture_is_done();
}

const struct stack *capture_collect(void)
{
	static struct stack first, second;

	WAIT_FOR(capture_is_done());
	capture_cancel();
	unpack(&skeleton->bss->results[0], &first);
	if (current.twice || skeleton->bss->nested_lookups) {
		unpack(&skeleton->bss->results[1], &second);
		first.second = &second;
		forget(&second);
	}
	forget(&first);
	return &first;
}

static void send_nmis_until_done(void)
{
	pin_to_cpu(0);
	UNTIL(capture_is_done()) {
		send_nmi();
		usleep(2000);
	}
}

static void spin_under_nmis(const struct chain *chain)
{
	pid_t sender = spawn();

	if (!sender) {
		send_nmis_until_done();
		_exit(0);
	}
	pin_to_cpu(1);
	chain_spin(chain, &skeleton->bss->done);
	wait_for_success(sender);
}

static void provoke(const struct chain *chain)
{
	const struct timespec moment = { .tv_nsec = 1000000 };

	switch (current.context) {
	case IN_SYSCALL:
	case IN_TRACEPOINT:
	case IN_SLEEPABLE_SYSCALL:
		chain_syscall(chain, SYS_getppid);
		break;
	case IN_RAW_TRACEPOINT:
		chain_syscall(chain, SYS_nanosleep, (long)&moment);
		break;
	case IN_NMI:
		spin_under_nmis(chain);
		break;
	case IN_SLEEPABLE:
		chain_probe(chain);
		break;
	default:
		chain_spin(chain, &skeleton->bss->done);
	}
}

void capture_provoke(const struct chain *chain)
{
	UNTIL(capture_is_done())
		provoke(chain);
}

const struct stack *capture_chain(const struct chain *chain, struct how how)
{
	const struct stack *stack;

	capture_arm(gettid(), chain, how);
	capture_provoke(chain);
	stack = capture_collect();
	if (stack->length != chain->length)
		fail("%u frames instead of %u: %s returned %ld", stack->length, chain->length,
		     helper_names[how.helper], stack->ret);
	return stack;
}

const struct stack *capture_address(const void *address, struct how how)
{
	struct chain chain = {};

	chain_push(&chain, address);
	return capture_chain(&chain, how);
}

void expect_id_at(const void *address, struct id id, __u64 offset)
{
	expect_valid(capture_address(address, HOW()), 0, id, offset);
	expect_valid(capture_address(address, HOW(IN_SLEEPABLE)), 0, id, offset);
}

static void expect_raw_in(enum context context, const void *address, const char *reason)
{
	expect_raw(capture_address(address, HOW(context)), 0);
	expect_growth("raw_*", 1);
	if (reason)
		expect_growth(reason, 1);
}

void expect_raw_at(const void *address, const char *reason)
{
	expect_raw_in(IN_SYSCALL, address, reason);
	expect_raw_in(IN_SLEEPABLE, address, reason);
}

const struct stack *capture_process(pid_t pid, struct how how)
{
	capture_arm(pid, NULL, how);
	if (how.context == IN_NMI)
		send_nmis_until_done();
	return capture_collect();
}

void hold_at(const char *place, pid_t tid)
{
	const char *call = strstr(place, "()");

	skeleton->bss->hold_state = HOLD_IDLE;
	skeleton->bss->hold_tid = tid;
	if (call)
		holder = attach_kprobe(skeleton->progs.hold_in_function,
				       text("%.*s", (int)(call - place), place));
	else
		holder = attach_raw_tracepoint(skeleton->progs.hold_at_tracepoint, place);
	STORE(skeleton->bss->hold_state, HOLD_ARMED);
}

bool is_held(void)
{
	return LOAD(skeleton->bss->hold_state) == HOLD_HELD;
}

void hold_release(void)
{
	if (!__sync_bool_compare_and_swap(&skeleton->bss->hold_state, HOLD_HELD, HOLD_RELEASED))
		fail("the test was blocked by the thread that it held");
	bpf_link__destroy(holder);
}
