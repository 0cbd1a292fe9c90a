/* A fork-join pool. Jobs can be microseconds apart, so idle workers poll briefly before they sleep. */
#include "common/pool.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

#include "common/threads.h"

enum { POLLS_BEFORE_YIELD = 2000, POLLS_BEFORE_SLEEP = POLLS_BEFORE_YIELD + 500 };

struct sp_pool {
    sp_lock lock;
    sp_condition wake;
    int size;
    sp_task run;
    void *context;
    int64_t n_tasks;
    _Atomic int64_t next_task;
    atomic_uint epoch; /* odd while a job is open to workers */
    atomic_int inside, sleepers, named;
    atomic_bool closing;
    sp_thread workers[];
};

static void drain(sp_pool *pool, int thread) {
    for (int64_t task; (task = pool->next_task++) < pool->n_tasks;) pool->run(pool->context, task, thread);
}

static bool has_news(sp_pool *pool, unsigned seen) { return pool->epoch != seen || pool->closing; }

static void await_news(sp_pool *pool, unsigned seen) {
    for (int poll = 0; poll < POLLS_BEFORE_SLEEP; poll++) {
        if (has_news(pool, seen)) return;
        if (poll >= POLLS_BEFORE_YIELD) sp_thread_yield();
    }
    sp_lock_acquire(&pool->lock);
    pool->sleepers++;
    while (!has_news(pool, seen)) sp_condition_wait(&pool->wake, &pool->lock);
    pool->sleepers--;
    sp_lock_release(&pool->lock);
}

static void announce(sp_pool *pool) {
    if (!pool->sleepers) return;
    sp_lock_acquire(&pool->lock);
    sp_condition_wake_all(&pool->wake);
    sp_lock_release(&pool->lock);
}

static void work(void *argument) {
    sp_pool *pool = argument;
    const int thread = ++pool->named;
    for (unsigned seen = 0; !pool->closing; await_news(pool, seen)) {
        /* Entering before reading the epoch keeps an open job from being replaced under this worker. */
        pool->inside++;
        seen = pool->epoch;
        if (seen & 1) drain(pool, thread);
        pool->inside--;
    }
}

sp_pool *sp_pool_create(int n_threads) {
    sp_pool *pool = calloc(1, sizeof *pool + (size_t)n_threads * sizeof(sp_thread));
    if (!pool) return NULL;
    sp_lock_init(&pool->lock);
    sp_condition_init(&pool->wake);
    for (pool->size = 1; pool->size < n_threads; pool->size++) {
        pool->workers[pool->size] = (sp_thread){.run = work, .argument = pool};
        if (!sp_thread_start(&pool->workers[pool->size])) break;
    }
    return pool;
}

void sp_pool_destroy(sp_pool *pool) {
    pool->closing = true;
    announce(pool);
    for (int thread = 1; thread < pool->size; thread++) sp_thread_join(&pool->workers[thread]);
    sp_condition_destroy(&pool->wake);
    sp_lock_destroy(&pool->lock);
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
        if (poll >= POLLS_BEFORE_YIELD) sp_thread_yield();
}
