// SPDX-License-Identifier: GPL-2.0
/* The stack is whole at every instruction, of each kind of code. */
#include <dlfcn.h>
#include <link.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#include "unwind/cases.h"
#include "unwind/jit.h"
#include "unwind/stepper.h"

static hop_t *hop;
/* Counting after a call keeps it from becoming a jump. */
int calls;

static void leaf(void)
{
	calls++;
}

static void expect_steps(hop_t *through, action_t *action, unsigned int at_least)
{
	unsigned int steps = step_through(through, action);

	ksft_print_msg("%u instructions\n", steps);
	CHECK(steps >= at_least);
}

static void compiled_code(const void *name)
{
	expect_steps(load_symbol(unwind_fixture(text("shapes-%s.so", (char *)name)), "shapes"),
		     leaf, 100);
}

static void call_vdso(void)
{
	struct timespec time;

	clock_getres(CLOCK_MONOTONIC, &time);
	/* The vDSO passes this on. It rereads its own clocks after a tick, maybe for ever here. */
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
}

static void vdso(const void *unused)
{
	call_vdso();
	expect_steps(hop, call_vdso, 60);
}

static void inner_handler(int signal)
{
	hop(leaf);
}

static void outer_handler(int signal)
{
	kill(getpid(), SIGUSR2);
	calls++;
}

static void send_signal(void)
{
	kill(getpid(), SIGUSR1);
	calls++;
}

static void signals(const void *alternate)
{
	struct sigaction action = { .sa_flags = alternate ? SA_ONSTACK : 0 };
	char above[1 << 16];
	static char below[sizeof(above)];

	if (alternate) {
		stack_t stack = { strcmp(alternate, "above") ? below : above, 0, sizeof(above) };

		TRY(sigaltstack(&stack, NULL));
	}
	action.sa_handler = outer_handler;
	TRY(sigaction(SIGUSR1, &action, NULL));
	action.sa_handler = inner_handler;
	TRY(sigaction(SIGUSR2, &action, NULL));
	expect_steps(hop, send_signal, 80);
}

static hop_t *jit;

static void hop_to_leaf(void)
{
	hop(leaf);
	calls++;
}

static void enter_jit(void)
{
	/* On arm64, a page that has not been touched since fork() takes a fault to read. */
	calls += *(char *)jit;
	jit(hop_to_leaf);
	calls++;
}

static void jit_code(const void *unused)
{
	jit = jit_hop();
	expect_steps(hop, enter_jit, 80);
}

#ifdef __x86_64__
static action_t *start_and_end[4];

static void run_start_and_end(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(start_and_end); i++)
		start_and_end[i]();
}

/* The C runtime's own code has no FDEs. On arm64, its exclusive loads cannot be single-stepped. */
static void constructors(const void *unused)
{
	static const long tags[] = { DT_INIT, DT_INIT_ARRAY, DT_FINI_ARRAY, DT_FINI };
	void *library = dlopen(unwind_fixture("shapes-clang-lld.so"), RTLD_NOW);
	struct link_map *map;

	CHECK(library && !dlinfo(library, RTLD_DI_LINKMAP, &map));
	for (typeof(map->l_ld) entry = map->l_ld; entry->d_tag; entry++) {
		void *at = (void *)map->l_addr + entry->d_un.d_ptr;

		for (size_t i = 0; i < ARRAY_SIZE(tags); i++)
			if (entry->d_tag == tags[i])
				start_and_end[i] = i == 1 || i == 2 ? *(void **)at : at;
	}
	expect_steps(hop, run_start_and_end, 100);
}

static void (*sha256_transform)(void *state, const void *block);
static void (*aes_encrypt)(const void *in, void *out, const void *key);

static void call_openssl(void)
{
	static struct {
		__u32 words[60], rounds;
	} key = { .rounds = 10 };
	static char state[128], block[64];

	sha256_transform(state, block);
	aes_encrypt(block, block, &key);
	calls++;
}

/* Hand-written code, whose CFA is in rax, in rsi, or behind a pointer on a realigned stack. */
static void openssl(const void *unused)
{
	if (!dlopen("libcrypto.so.3", RTLD_NOW))
		skip("there is no libcrypto");
	sha256_transform = load_symbol("libcrypto.so.3", "SHA256_Transform");
	aes_encrypt = load_symbol("libcrypto.so.3", "AES_encrypt");
	expect_steps(hop, call_openssl, 300);
}
#endif

int main(int argc, char **argv)
{
	static const char *const builds[] = {
		"clang-lld", "clang-mold", "frame-pointers",
#ifdef __x86_64__
		"gcc-bfd", "rustc",
#endif
	};

	unwind_cases_init(CONTEXT(AT_SWITCH));
	hop = load_symbol(unwind_fixture("hop.so"), "hop");
	for (size_t i = 0; i < ARRAY_SIZE(builds); i++)
		test_add(compiled_code, builds[i], KNOBS_ON,
			 "frames, the PLT and the dynamic loader: %s", builds[i]);
	test_add(vdso, NULL, KNOBS_ON, "the vDSO");
	test_add(signals, NULL, KNOBS_ON, "nested signal handlers");
	test_add(signals, "above", KNOBS_ON, "signal handlers on a stack above");
	test_add(signals, "below", KNOBS_ON, "signal handlers on a stack below");
	test_add(jit_code, NULL, KNOBS_ON, "JIT code between frames without frame pointers");
#ifdef __x86_64__
	test_add(constructors, NULL, KNOBS_ON, "constructors and destructors");
	test_add(openssl, NULL, KNOBS_ON, "OpenSSL's assembly");
#endif
	test_run_all(argc, argv);
}
