/* The incidence index, which lists the rows of every supported conjunction, and the scan over it. */
#include "search/score.h"

/* A counting sort of the parent's rows by their later gates. */
static void append_children(const sp_active_gates *active, const sp_index_level *before, int32_t parent,
                            sp_index_level *level, int32_t *counts, int32_t *touched) {
    const int32_t *first = before->rows + before->row_starts[parent];
    const int32_t *last = before->rows + before->row_starts[parent + 1];
    const int32_t next_gate = before->gates[parent] + 1;
    int32_t n_touched = 0;
    for (const int32_t *row = first; row < last; row++)
        for (int64_t at = sp_seek_gate(active, *row, next_gate); at < active->starts[*row + 1]; at++)
            if (!counts[active->gates[at]]++) touched[n_touched++] = active->gates[at];
    for (int32_t i = 0; i < n_touched; i++) {
        const int32_t term = level->n_terms++, gate = touched[i];
        level->parents[term] = parent;
        level->gates[term] = gate;
        level->row_starts[term + 1] = level->row_starts[term] + counts[gate];
        counts[gate] = level->row_starts[term];
    }
    for (const int32_t *row = first; row < last; row++)
        for (int64_t at = sp_seek_gate(active, *row, next_gate); at < active->starts[*row + 1]; at++)
            level->rows[counts[active->gates[at]]++] = *row;
    for (int32_t i = 0; i < n_touched; i++) counts[touched[i]] = 0;
    level->child_starts[parent + 1] = level->n_terms;
}

void sp_index_extend(const sp_active_gates *active, sp_index_level *levels, int32_t degree, int32_t first, int32_t last,
                     int32_t *counts, int32_t *touched) {
    for (int32_t parent = first; parent < last; parent++)
        append_children(active, &levels[degree - 1], parent, &levels[degree], counts, touched);
}

enum { TASKS_A_THREAD = 64 };

typedef struct {
    sp_query *query;
    const sp_index_level *levels;
    int32_t degree, first, last, parents_a_task;
} scan;

static void scan_children(const scan *job, int32_t parent, int32_t output, const sp_scorer *scorer, sp_group *group) {
    const sp_index_level *level = &job->levels[job->degree];
    const sp_sums *residuals = job->query->residuals + output * job->query->n_rows;
    for (int32_t term = level->child_starts[parent]; term < level->child_starts[parent + 1]; term++) {
        sp_sums sums = {0, 0};
        for (int32_t at = level->row_starts[term]; at < level->row_starts[term + 1]; at++)
            sp_add(&sums, residuals[level->rows[at]]);
        if (!sp_may_reach(scorer, (double)sums.gradient, (double)sums.hessian, group->floor)) continue;
        int32_t gates[SP_MAX_DEGREE];
        for (int32_t depth = job->degree, node = term; depth; node = job->levels[depth--].parents[node])
            gates[depth - 1] = job->levels[depth].gates[node];
        sp_group_offer_child(group, scorer, sums, output, gates, job->degree);
    }
    sp_group_submit(group);
}

static void scan_parents(void *context, int64_t task, int thread) {
    const scan *job = context;
    const int32_t first = job->first + (int32_t)task * job->parents_a_task;
    sp_group group;
    sp_group_open(&group, job->query, thread);
    for (int32_t output = 0; output < job->query->n_outputs; output++) {
        const sp_scorer scorer = sp_scorer_for(job->query, output, job->degree);
        for (int32_t parent = first; parent < first + job->parents_a_task && parent < job->last; parent++)
            scan_children(job, parent, output, &scorer, &group);
    }
}

void sp_index_scan(sp_query *query, const sp_index_level *levels, int32_t degree, int32_t first, int32_t last) {
    const int32_t parents_a_task = 1 + (last - first) / (TASKS_A_THREAD * sp_pool_size(query->pool));
    scan job = {query, levels, degree, first, last, parents_a_task};
    sp_query_run(query, scan_parents, &job, (last - first + parents_a_task - 1) / parents_a_task);
}
