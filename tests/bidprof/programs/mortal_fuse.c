// SPDX-License-Identifier: GPL-2.0
/*
 * Usage: mortal_fuse FOLDER FILE
 *
 * Mounts a file system in which each number names a copy of FILE. After SIGUSR1 it takes
 * requests but never answers, so that whoever made one cannot even be killed.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

static char request[1 << 17] __attribute__((aligned(8))), data[1 << 20];
static struct fuse_in_header *header = (void *)request;
static volatile sig_atomic_t is_dead;
static int device, file;

static void die(int signal)
{
	is_dead = 1;
}

static void reply(int error, const void *body, size_t size)
{
	struct fuse_out_header out = { sizeof(out) + size, -error, header->unique };

	writev(device, (struct iovec[]){ { &out, sizeof(out) }, { (void *)body, size } }, 2);
}

#define REPLY(type, ...) reply(0, &(struct type){ __VA_ARGS__ }, sizeof(struct type))

static struct fuse_attr attributes(uint64_t node)
{
	return (struct fuse_attr){
		.ino = node,
		.size = lseek(file, 0, SEEK_END),
		.mode = 0755 | (node == FUSE_ROOT_ID ? S_IFDIR : S_IFREG),
		.nlink = 1,
	};
}

static void serve(void)
{
	struct fuse_read_in *range = (void *)(header + 1);
	uint64_t node;

	switch (header->opcode) {
	case FUSE_INIT:
		return REPLY(fuse_init_out, .major = 7, .minor = 31, .max_write = 4096);
	case FUSE_LOOKUP:
		node = FUSE_ROOT_ID + 1 + atoi((char *)(header + 1));
		return REPLY(fuse_entry_out, .nodeid = node, .attr = attributes(node));
	case FUSE_GETATTR:
		return REPLY(fuse_attr_out, .attr = attributes(header->nodeid));
	case FUSE_OPEN:
		return REPLY(fuse_open_out, .open_flags = FOPEN_KEEP_CACHE);
	case FUSE_READ:
		return reply(0, data, pread(file, data, range->size, range->offset));
	default:
		return reply(ENOSYS, NULL, 0);
	}
}

int main(int argc, char **argv)
{
	char options[99];

	device = open("/dev/fuse", O_RDWR);
	file = open(argv[2], O_RDONLY);
	sprintf(options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
	signal(SIGUSR1, die);
	if (mount("mortal", argv[1], "fuse", 0, options))
		return 1;
	while (read(device, request, sizeof(request)) > 0) {
		if (!is_dead)
			serve();
	}
	return 0;
}
