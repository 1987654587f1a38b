// SPDX-License-Identifier: GPL-2.0
/* Two threads take two locks in opposite orders, while 500 others wait for work. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t orders = PTHREAD_MUTEX_INITIALIZER, stock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all_started;

static void *place_order(void *unused)
{
	pthread_mutex_lock(&orders);
	pthread_barrier_wait(&all_started);
	pthread_mutex_lock(&stock);
	return NULL;
}

static void *restock(void *unused)
{
	pthread_mutex_lock(&stock);
	pthread_barrier_wait(&all_started);
	pthread_mutex_lock(&orders);
	return NULL;
}

static void *await_work(void *unused)
{
	pause();
	return NULL;
}

int main(void)
{
	pthread_t thread;

	pthread_barrier_init(&all_started, NULL, 3);
	pthread_create(&thread, NULL, place_order, NULL);
	pthread_create(&thread, NULL, restock, NULL);
	for (int i = 0; i < 500; i++)
		pthread_create(&thread, NULL, await_work, NULL);
	pthread_barrier_wait(&all_started);
	printf("%d\n", getpid());
	fflush(stdout);
	pthread_join(thread, NULL);
}
