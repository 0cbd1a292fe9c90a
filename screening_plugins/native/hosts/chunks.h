/* Sharing a pass over the rows among threads. */
#ifndef SP_HOSTS_CHUNKS_H
#define SP_HOSTS_CHUNKS_H
#include "hosts/api.h"

typedef struct {
    int64_t start, stop;
    int number, thread;
} sp_chunk;

typedef void (*sp_chunk_task)(void *job, sp_chunk chunk);

/* Its threads end with the pass, so that none competes with the host's. */
void sp_host_run_chunks(int n_threads, int64_t n_rows, sp_chunk_task task, void *job);

static inline int sp_host_output(const sp_host_forest *forest, int tree) {
    return tree / (forest->n_trees / forest->n_outputs);
}

#endif
