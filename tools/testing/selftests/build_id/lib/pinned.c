// SPDX-License-Identifier: GPL-2.0
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "pinned.h"
#include "util.h"

struct pinned pin_memory(void *address, size_t size)
{
	struct pinned pinned = { .address = address, .size = size };
	struct iovec buffer = { address, size };

	pinned.parameters.flags = IORING_SETUP_NO_SQARRAY;
	pinned.ring = TRY(syscall(SYS_io_uring_setup, 1, &pinned.parameters));
	TRY(syscall(SYS_io_uring_register, pinned.ring, IORING_REGISTER_BUFFERS, &buffer, 1));
	return pinned;
}

static void *map_ring(const struct pinned *pinned, off_t part)
{
	void *map = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, pinned->ring, part);

	CHECK(map != MAP_FAILED);
	return map;
}

void fill_pinned(const struct pinned *pinned, int fd)
{
	struct io_uring_sqe *request = map_ring(pinned, IORING_OFF_SQES);
	void *rings = map_ring(pinned, IORING_OFF_SQ_RING);
	const struct io_uring_cqe *result = rings + pinned->parameters.cq_off.cqes;
	__u32 *tail = rings + pinned->parameters.sq_off.tail;

	*request = (struct io_uring_sqe){
		.opcode = IORING_OP_READ_FIXED,
		.fd = fd,
		.addr = (uintptr_t)pinned->address,
		.len = pinned->size,
	};
	STORE(*tail, 1);
	TRY(syscall(SYS_io_uring_enter, pinned->ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0));
	CHECK_EQUAL(result->res, pinned->size);
}
