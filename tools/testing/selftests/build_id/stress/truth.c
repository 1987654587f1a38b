// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "lib/files.h"
#include "lib/fixture.h"
#include "truth.h"

#define MAX_SEGMENTS 16
#define MAX_REPORTS 20

static struct program {
	struct id id;
	struct elf64_hdr header;
	struct elf64_phdr segments[MAX_SEGMENTS];
} programs[COLOURS];

static struct counters *counters;
static uint64_t started_versions[REWRITTEN_FILES];
static struct id vdso_id;

static void install_worker(int colour)
{
	const struct fixture *fixture = fixture_load(text(WORKER_NAME "%d", colour));
	struct program *program = &programs[colour];
	int fd;

	copy_file(fixture->path, worker_path(colour));
	program->id = fixture->id;
	fd = TRY(open(worker_path(colour), O_RDONLY));
	TRY(read(fd, &program->header, sizeof(program->header)));
	CHECK(program->header.e_phnum <= MAX_SEGMENTS);
	TRY(pread(fd, program->segments, program->header.e_phnum * sizeof(struct elf64_phdr),
		  program->header.e_phoff));
	close(fd);
}

struct counters *truth_create(void)
{
	int fd = TRY(open(COUNTERS_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600));

	TRY(ftruncate(fd, PAGE));
	counters = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(counters != MAP_FAILED);

	for (int colour = 0; colour < COLOURS; colour++) {
		install_worker(colour);
		for (int slot = 0; slot < SLOTS; slot++)
			image_create(slot_path(colour, slot), slot_seed(colour, slot, 0));
	}
	copy_file(fixture_path("no-id"), slot_path(0, NO_ID_SLOT));
	dump_vdso(getpid(), "vdso");
	vdso_id = readelf_id("vdso");
	return counters;
}

uint64_t truth_rewrite(int slot)
{
	static char *paths[REWRITTEN_FILES];
	uint64_t version = __atomic_add_fetch(&started_versions[slot], 1, __ATOMIC_SEQ_CST);
	int fd;

	paths[slot] = paths[slot] ?: slot_path(0, slot);
	fd = TRY(open(paths[slot], O_WRONLY | O_CLOEXEC | (version % 4 ? 0 : O_TRUNC)));
	image_write(fd, slot_seed(0, slot, version));
	close(fd);
	return version;
}

static bool has_id(const struct bpf_stack_build_id *frame, struct id id)
{
	return !memcmp(frame->build_id, id.bytes, ID_MAX);
}

static bool is_right_in_arena(const struct sample *sample, int colour, uint64_t ip,
			      const struct bpf_stack_build_id *frame)
{
	const int slot = (ip - ARENA) % LANE_SIZE / SLOT_SIZE;
	uint64_t version = 0, last = 0;

	if (slot == NO_ID_SLOT || frame->offset != (ip - ARENA) % SLOT_SIZE)
		return false;
	if (slot < REWRITTEN_FILES) {
		version = sample->versions[slot];
		last = LOAD(started_versions[slot]);
	}
	for (; version <= last; version++)
		if (has_id(frame, id_from_seed(slot_seed(colour, slot, version))))
			return true;
	return false;
}

static bool is_right_in_window(int colour, uint64_t ip, const struct bpf_stack_build_id *frame)
{
	const uint64_t view = ip % PAGE - VIEW_MARK;

	/* Only a junk frame pointer leads to an address without a mark. */
	if (view >= VIEWS)
		return true;
	return frame->offset == VIEW_OFFSET(view) + ip % PAGE &&
	       has_id(frame, id_from_seed(slot_seed(colour, VIEW_SLOT(view), 0)));
}

static bool is_right_in_program(const struct program *program, uint64_t ip,
				const struct bpf_stack_build_id *frame)
{
	for (int i = 0; i < program->header.e_phnum; i++) {
		const struct elf64_phdr *segment = &program->segments[i];
		/* During exec, a segment may cover the part that is not in the file. */
		uint64_t end = (segment->p_vaddr + segment->p_memsz + PAGE - 1) & -PAGE;

		if (segment->p_type == PT_LOAD && ip >= (segment->p_vaddr & -PAGE) && ip < end &&
		    frame->offset == ip - segment->p_vaddr + segment->p_offset)
			return has_id(frame, program->id);
	}
	return false;
}

static bool is_right(const struct sample *sample, unsigned int i)
{
	const struct bpf_stack_build_id *frame = &sample->frames[i];
	const uint64_t ip = sample->ips[i];
	const int colour = sample->colour;

	if (frame->status != BPF_STACK_BUILD_ID_VALID)
		return frame->status == BPF_STACK_BUILD_ID_IP && frame->ip == ip &&
		       has_id(frame, (struct id){});

	/* The old program's registers mean nothing in the new mm. */
	if (sample->is_late_in_exec && sample->ips[0] != programs[colour].header.e_entry)
		return false;
	if (ip - ARENA < LANES * LANE_SIZE)
		return is_right_in_arena(sample, colour, ip, frame);
	if (ip - WINDOWS < THREADS * PAGE)
		return is_right_in_window(colour, ip, frame);
	if (has_id(frame, vdso_id)) {
		/* If no worker has said yet where it is, the first will check this guess. */
		__sync_val_compare_and_swap(&counters->vdso, 0, ip - frame->offset);
		return ip - frame->offset == counters->vdso;
	}
	return is_right_in_program(&programs[colour], ip, frame);
}

static void report(const struct sample *sample, unsigned int i)
{
	const struct bpf_stack_build_id *frame = &sample->frames[i];
	static unsigned int reports;

	if (reports++ < MAX_REPORTS)
		ksft_print_msg("source %u colour %d%s frame %u %#llx: %d %s %#llx\n",
			       sample->source, sample->colour,
			       sample->is_late_in_exec ? " in exec" : "", i, sample->ips[i],
			       frame->status, hex(frame->build_id, ID_MAX), frame->offset);
}

void truth_check(const struct sample *sample, struct tally *tally)
{
	CHECK(sample->colour < COLOURS);
	tally->stacks++;
	if (memcmp(sample->ips, sample->ips_after, sizeof(sample->ips))) {
		tally->unsteady++;
		return;
	}
	for (int i = 0; i < sample->length; i++) {
		if (!is_right(sample, i)) {
			report(sample, i);
			tally->wrong++;
		} else if (sample->frames[i].status == BPF_STACK_BUILD_ID_VALID) {
			tally->valid++;
		} else {
			tally->raw++;
		}
	}
}
