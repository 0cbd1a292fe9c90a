#ifndef SP_COMMON_API_H
#define SP_COMMON_API_H
#include <stdint.h>

typedef struct sp_pool sp_pool;

/* The caller counts as one of the threads. If the system refuses some, the pool is smaller. */
sp_pool *sp_pool_create(int n_threads);
void sp_pool_destroy(sp_pool *pool);
int sp_pool_size(const sp_pool *pool);

#endif
