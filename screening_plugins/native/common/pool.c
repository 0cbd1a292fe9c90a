/* A fork-join pool. Jobs can be microseconds apart, so idle workers poll briefly before they sleep. */
#define _POSIX_C_SOURCE 200809L
#include "common/pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

enum { POLLS_BEFORE_YIELD = 2000, POLLS_BEFORE_SLEEP = POLLS_BEFORE_YIELD + 500 };

struct sp_pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int size;
    sp_task run;
    void *context;
    int64_t n_tasks;
    _Atomic int64_t next_task;
    atomic_uint epoch; /* odd while a job is open to workers */
    atomic_int inside, sleepers, named;
    atomic_bool closing;
    pthread_t workers[];
};

static void drain(sp_pool *pool, int thread) {
    for (int64_t task; (task = pool->next_task++) < pool->n_tasks;) pool->run(pool->context, task, thread);
}

static bool has_news(sp_pool *pool, unsigned seen) { return pool->epoch != seen || pool->closing; }

static void await_news(sp_pool *pool, unsigned seen) {
    for (int poll = 0; poll < POLLS_BEFORE_SLEEP; poll++) {
        if (has_news(pool, seen)) return;
        if (poll >= POLLS_BEFORE_YIELD) sched_yield();
    }
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (!has_news(pool, seen)) pthread_cond_wait(&pool->wake, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void announce(sp_pool *pool) {
    if (!pool->sleepers) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void *work(void *argument) {
    sp_pool *pool = argument;
    const int thread = ++pool->named;
    for (unsigned seen = 0; !pool->closing; await_news(pool, seen)) {
        /* Entering before reading the epoch keeps an open job from being replaced under this worker. */
        pool->inside++;
        seen = pool->epoch;
        if (seen & 1) drain(pool, thread);
        pool->inside--;
    }
    return NULL;
}

sp_pool *sp_pool_create(int n_threads) {
    sp_pool *pool = calloc(1, sizeof *pool + (size_t)n_threads * sizeof(pthread_t));
    if (!pool) return NULL;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pool->size = 1;
    while (pool->size < n_threads && !pthread_create(&pool->workers[pool->size], NULL, work, pool)) pool->size++;
    return pool;
}

void sp_pool_destroy(sp_pool *pool) {
    pool->closing = true;
    announce(pool);
    for (int thread = 1; thread < pool->size; thread++) pthread_join(pool->workers[thread], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

int sp_pool_size(const sp_pool *pool) { return pool ? pool->size : 1; }

void sp_pool_run(sp_pool *pool, sp_task run, void *context, int64_t n_tasks) {
    if (sp_pool_size(pool) == 1 || n_tasks <= 1) {
        for (int64_t task = 0; task < n_tasks; task++) run(context, task, 0);
        return;
    }
    pool->run = run;
    pool->context = context;
    pool->n_tasks = n_tasks;
    pool->next_task = 0;
    pool->epoch++;
    announce(pool);
    drain(pool, 0);
    /* Only workers that took part are waited for: on a busy machine the others may not have run at all. */
    pool->epoch++;
    for (int64_t poll = 0; pool->inside; poll++)
        if (poll >= POLLS_BEFORE_YIELD) sched_yield();
}
