#ifndef SP_POOL_H
#define SP_POOL_H
#include "common/api.h"

/* `thread` is below sp_pool_size and indexes per-thread scratch space. */
typedef void (*sp_task)(void *context, int64_t task, int thread);

/* Runs tasks 0 to n_tasks - 1, handed out in order, and waits for all. A NULL pool runs them in place. */
void sp_pool_run(sp_pool *pool, sp_task run, void *context, int64_t n_tasks);

#endif
