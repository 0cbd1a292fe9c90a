#include "hosts/chunks.h"

#include <stddef.h>

#include "common/pool.h"

/* A chunk takes longer than starting a thread. */
enum { CHUNK_ROWS = 1 << 16, MAX_CHUNKS = 64 };

int sp_host_count_chunks(int64_t n_rows) {
    int64_t count = n_rows / CHUNK_ROWS;
    return count < 1 ? 1 : count > MAX_CHUNKS ? MAX_CHUNKS : (int)count;
}

typedef struct {
    int64_t n_rows;
    int n_chunks;
    sp_chunk_task task;
    void *job;
} row_pass;

static void run_chunk(void *context, int64_t number, int thread) {
    const row_pass *pass = context;
    int64_t start = pass->n_rows * number / pass->n_chunks, stop = pass->n_rows * (number + 1) / pass->n_chunks;
    pass->task(pass->job, (sp_chunk){start, stop, (int)number, thread});
}

void sp_host_run_chunks(int n_threads, int64_t n_rows, sp_chunk_task task, void *job) {
    row_pass pass = {n_rows, sp_host_count_chunks(n_rows), task, job};
    if (n_threads > pass.n_chunks) n_threads = pass.n_chunks;
    sp_pool *pool = n_threads > 1 ? sp_pool_create(n_threads) : NULL;
    sp_pool_run(pool, run_chunk, &pass, pass.n_chunks);
    if (pool) sp_pool_destroy(pool);
}
