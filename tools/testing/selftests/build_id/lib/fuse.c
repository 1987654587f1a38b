// SPDX-License-Identifier: GPL-2.0
#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "files.h"
#include "fuse.h"
#include "mounts.h"
#include "util.h"

#define FILE_NODE 2
#define TRANSFER_MAX (128 << 10)
#define VALID_SECONDS 3600

static int device, content;
static struct fuse_server *server;

static struct {
	struct fuse_in_header header;
	union {
		struct fuse_read_in read;
		struct fuse_write_in write;
	};
	char data[TRANSFER_MAX];
} request;

static void reply(int error, const void *body, size_t size)
{
	struct fuse_out_header header = { sizeof(header) + size, -error, request.header.unique };
	struct iovec parts[] = { { &header, sizeof(header) }, { (void *)body, size } };

	/* The request is gone if its task was killed. */
	CHECK(writev(device, parts, 2) >= 0 || errno == ENOENT);
}

#define REPLY(type, ...) reply(0, &(struct type){ __VA_ARGS__ }, sizeof(struct type))

static struct fuse_attr attributes(__u64 node)
{
	return (struct fuse_attr){
		.ino = node,
		.size = TRY(lseek(content, 0, SEEK_END)),
		.mode = 0755 | (node == FILE_NODE ? S_IFREG : S_IFDIR),
		.nlink = 1,
	};
}

static void answer_read(void)
{
	CHECK(request.read.size <= TRANSFER_MAX);
	STORE(server->last_reader_uid, request.header.uid);
	STORE(server->reads_begun, true);
	if (LOAD(server->reads) == READS_FAIL) {
		usleep(20000);
		reply(EIO, NULL, 0);
		return;
	}
	reply(0, request.data,
	      TRY(pread(content, request.data, request.read.size, request.read.offset)));
}

/* In a process of its own, so that all but reads are still answered. */
static void stall_read(void)
{
	const double end = now() + 2 * PATIENCE_SECONDS;

	if (spawn())
		return;
	STORE(server->reads_begun, true);
	STORE(server->reads_stalled, true);
	/* A case that has failed waits for this read to unmount. */
	while (LOAD(server->reads) == READS_STALL && now() < end)
		usleep(1000);
	answer_read();
	_exit(0);
}

static void answer(void)
{
	switch (request.header.opcode) {
	case FUSE_INIT:
		REPLY(fuse_init_out, FUSE_KERNEL_VERSION, FUSE_KERNEL_MINOR_VERSION,
		      .flags = FUSE_BIG_WRITES, .max_write = TRANSFER_MAX);
		break;
	case FUSE_LOOKUP:
		REPLY(fuse_entry_out, FILE_NODE, .entry_valid = VALID_SECONDS,
		      .attr_valid = VALID_SECONDS, .attr = attributes(FILE_NODE));
		break;
	case FUSE_GETATTR:
		REPLY(fuse_attr_out, VALID_SECONDS, .attr = attributes(request.header.nodeid));
		break;
	case FUSE_OPEN:
		REPLY(fuse_open_out, .open_flags = FOPEN_KEEP_CACHE);
		break;
	case FUSE_READ:
		if (LOAD(server->reads) == READS_STALL)
			stall_read();
		else
			answer_read();
		break;
	case FUSE_WRITE:
		write_at(content, request.data, request.write.size, request.write.offset);
		REPLY(fuse_write_out, request.write.size);
		break;
	case FUSE_FLUSH:
	case FUSE_RELEASE:
		reply(0, NULL, 0);
		break;
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
		break;
	default:
		reply(EOPNOTSUPP, NULL, 0);
	}
}

struct fuse_server *fuse_serve(const char *path, const char *directory)
{
	server = shared_memory(sizeof(*server));
	/* First, so that the server keeps none of the outer mounts busy. */
	mounts_unshare();
	content = TRY(open(path, O_RDWR | O_CLOEXEC));
	device = TRY(open("/dev/fuse", O_RDWR | O_CLOEXEC));
	TRY(mkdir(directory, 0755));
	TRY(mount("fuse", directory, "fuse", 0,
		  text("fd=%d,rootmode=%o,user_id=0,group_id=0,allow_other", device, S_IFDIR)));
	if (!spawn()) {
		/* Or its exit may unmount an image that it serves, and wait for itself. */
		mounts_unshare();
		while (read(device, &request, sizeof(request)) > 0)
			answer();
		_exit(0);
	}
	close(device);
	close(content);
	return server;
}
