/* Best-first search. A family is a prefix's proper descendants, for one output; expanding it scores the
   children and queues their families. Supports are found afresh from the rows, so no index is needed. */
#include <stdlib.h>

#include "search/score.h"

enum {
    MAX_BATCH = 256,
    MAX_FAMILIES = 1 << 22, /* past this the search stops with an open gap */
    SLICE_WORK = 20000000,
    /* Units of work, each about a nanosecond. */
    POSTING_WORK = 3,
    PROBE_WORK = 20,
    CHILD_WORK = 20,
    FAMILY_WORK = 200,
};

typedef struct {
    double bound; /* the queue's key */
    int64_t mass; /* of the correlation score, whose exact bound is mass / (degree + 2) */
    int32_t parent, gate, output, degree;
    int32_t rarest; /* the prefix's gate with the fewest rows */
} family;

typedef struct {
    sp_sums sums, swept;
    double bound;
    bool seen;
} child;

typedef struct {
    child *children; /* by gate; zero between expansions */
    int32_t *touched, *rows;
    int64_t *tails; /* where each supporting row's later gates begin */
} workspace;

typedef struct {
    int32_t index, n_families;
    family *families;
    int64_t n_scored, n_postings, work;
    bool failed;
} expansion;

struct sp_prefix_search {
    sp_query *query;
    sp_active_gates active;
    const int64_t *gate_starts;
    const int32_t *gate_rows;
    int32_t degree, n_families, n_pending, n_expanded, capacity;
    family *families;
    int32_t *heap;
    sp_prefix_report report;
    expansion batch[MAX_BATCH];
    workspace spaces[];
};

static int64_t count_rows(const sp_prefix_search *search, int32_t gate) {
    return search->gate_starts[gate + 1] - search->gate_starts[gate];
}

static const int32_t *rows_of(const sp_prefix_search *search, int32_t gate, int32_t output) {
    const int64_t copy = search->query->penalty ? output * search->gate_starts[search->active.n_gates + 1] : 0;
    return search->gate_rows + copy + search->gate_starts[gate];
}

/* Whether a member of the family could precede the candidate at `place` in the ranking. */
static bool may_displace(const sp_query *query, const family *members, int32_t place) {
    if (members->bound == 0) return false;
    if (query->sizes[0] <= place) return true;
    const sp_candidate *rival = &query->rankings[place];
    if (query->penalty) return members->bound >= rival->below;
    const int64_t ours = members->mass * (rival->degree + 1);
    const int64_t theirs = llabs(rival->sums.gradient) * (members->degree + 2);
    return ours > theirs || (ours == theirs && members->degree < rival->degree);
}

static bool comes_first(const sp_prefix_search *search, int32_t a, int32_t b) {
    const double left = search->families[a].bound, right = search->families[b].bound;
    return left > right || (left == right && a < b);
}

static bool push(sp_prefix_search *search, family members) {
    if (search->n_families == search->capacity) {
        const size_t capacity = 2 * (size_t)search->capacity + 64;
        family *families = realloc(search->families, capacity * sizeof *families);
        if (families) search->families = families;
        int32_t *heap = realloc(search->heap, capacity * sizeof *heap);
        if (heap) search->heap = heap;
        if (!families || !heap) return false;
        search->capacity = (int32_t)capacity;
    }
    const int32_t index = search->n_families++;
    search->families[index] = members;
    int32_t place = search->n_pending++;
    for (; place && comes_first(search, index, search->heap[(place - 1) / 2]); place = (place - 1) / 2)
        search->heap[place] = search->heap[(place - 1) / 2];
    search->heap[place] = index;
    return true;
}

static int32_t pop(sp_prefix_search *search) {
    int32_t *heap = search->heap, place = 0;
    const int32_t top = heap[0], moved = heap[--search->n_pending];
    for (int32_t next; (next = 2 * place + 1) < search->n_pending; place = next) {
        next += next + 1 < search->n_pending && comes_first(search, heap[next + 1], heap[next]);
        if (!comes_first(search, heap[next], moved)) break;
        heap[place] = heap[next];
    }
    heap[place] = moved;
    return top;
}

/* The Newton score is quasi-convex in a subset's sums, so the best subset of a support is a head or a tail
   of its rows sorted by gradient / hessian. This takes one more row into the head and scores both. */
static inline void sweep(const sp_scorer *scorer, child *node, sp_sums residual) {
    const sp_sums tail = {node->sums.gradient - node->swept.gradient, node->sums.hessian - node->swept.hessian};
    sp_add(&node->swept, residual);
    const sp_sums ends[] = {node->swept, tail};
    for (int end = 0; end < 2; end++) {
        const double above = sp_score_above(scorer, ends[end]);
        node->bound = above > node->bound ? above : node->bound;
    }
}

static family with_bound(const sp_query *query, family members, const child *node) {
    const int64_t positive = node->sums.hessian, negative = positive - node->sums.gradient;
    members.mass = positive > negative ? positive : negative;
    members.bound = query->penalty ? node->bound : (double)members.mass / (members.degree + 2);
    return members;
}

static int64_t find_support(const sp_prefix_search *search, const family *members, const int32_t *gates,
                            workspace *space) {
    const sp_active_gates *active = &search->active;
    const int32_t *rows = rows_of(search, members->rarest, members->output);
    int64_t n_rows = 0;
    for (int64_t i = 0; i < count_rows(search, members->rarest); i++) {
        int64_t tail = active->starts[rows[i]];
        int32_t matched = 0;
        for (; matched < members->degree; matched++) {
            tail = sp_seek_gate(active, rows[i], gates[matched]);
            if (tail == active->starts[rows[i] + 1] || active->gates[tail++] != gates[matched]) break;
        }
        space->rows[n_rows] = rows[i];
        space->tails[n_rows] = tail;
        n_rows += matched == members->degree;
    }
    return n_rows;
}

static void sum_children(const sp_active_gates *active, const sp_sums *residuals, int64_t n_rows, workspace *space,
                         expansion *result) {
    int64_t n_touched = 0;
    for (int64_t i = 0; i < n_rows; i++) {
        const sp_sums residual = residuals[space->rows[i]];
        const int64_t end = active->starts[space->rows[i] + 1];
        result->n_postings += end - space->tails[i];
        for (int64_t at = space->tails[i]; at < end; at++) {
            child *node = &space->children[active->gates[at]];
            space->touched[n_touched] = active->gates[at];
            n_touched += !node->seen;
            node->seen = true;
            sp_add(&node->sums, residual);
        }
    }
    result->n_scored = n_touched;
}

static void sweep_children(const sp_active_gates *active, const sp_scorer *scorer, const sp_sums *residuals,
                           int64_t n_rows, workspace *space) {
    for (int64_t i = 0; i < n_rows; i++)
        for (int64_t at = space->tails[i]; at < active->starts[space->rows[i] + 1]; at++)
            sweep(scorer, &space->children[active->gates[at]], residuals[space->rows[i]]);
}

static void keep_family(const sp_prefix_search *search, int32_t gate, const child *node, expansion *result) {
    const family *parent = &search->families[result->index];
    const int32_t rarest = count_rows(search, gate) < count_rows(search, parent->rarest) ? gate : parent->rarest;
    const family members = {0, 0, result->index, gate, parent->output, parent->degree + 1, rarest};
    result->families[result->n_families++] = with_bound(search->query, members, node);
}

static void expand(void *context, int64_t task, int thread) {
    sp_prefix_search *search = context;
    sp_query *query = search->query;
    expansion *result = &search->batch[task];
    workspace *space = &search->spaces[thread];
    const family *members = &search->families[result->index];
    const int32_t degree = members->degree + 1, output = members->output;
    const sp_sums *residuals = query->residuals + output * query->n_rows;
    const sp_scorer scorer = sp_scorer_for(query, output, degree);
    int32_t gates[SP_MAX_DEGREE];
    for (const family *link = members; link->degree; link = &search->families[link->parent])
        gates[link->degree - 1] = link->gate;

    const int64_t n_rows = find_support(search, members, gates, space);
    sum_children(&search->active, residuals, n_rows, space, result);
    result->work = FAMILY_WORK + PROBE_WORK * count_rows(search, members->rarest) + POSTING_WORK * result->n_postings +
                   CHILD_WORK * result->n_scored;
    if (degree < search->degree && result->n_scored) {
        result->families = malloc((size_t)result->n_scored * sizeof(family));
        result->failed = !result->families;
        if (query->penalty) {
            sweep_children(&search->active, &scorer, residuals, n_rows, space);
            result->work += 3 * POSTING_WORK * result->n_postings;
        }
    }
    sp_group group;
    sp_group_open(&group, query, thread);
    for (int64_t i = 0; i < result->n_scored; i++) {
        const int32_t gate = gates[degree - 1] = space->touched[i];
        sp_group_offer_child(&group, &scorer, space->children[gate].sums, output, gates, degree);
        if (result->families) keep_family(search, gate, &space->children[gate], result);
        space->children[gate] = (child){0};
    }
    sp_group_submit(&group);
}

/* Batches grow with the search and never with the thread count, so every thread count does the same work. */
static int32_t fill_batch(sp_prefix_search *search, int64_t allowance) {
    const sp_query *query = search->query;
    const int64_t gates_a_row = search->active.starts[query->n_rows] / query->n_rows;
    int32_t size = 0;
    while (search->n_pending && allowance > 0 && size <= search->n_expanded / 4 && size < MAX_BATCH) {
        const int32_t index = pop(search);
        const family *members = &search->families[index];
        if (!may_displace(query, members, query->capacity - 1)) continue;
        allowance -= count_rows(search, members->rarest) * (PROBE_WORK + POSTING_WORK * gates_a_row);
        search->batch[size++] = (expansion){.index = index};
    }
    search->n_expanded += size;
    return size;
}

static bool queue_batch(sp_prefix_search *search, int32_t size) {
    bool failed = false;
    for (expansion *result = search->batch; result < search->batch + size; result++) {
        failed |= result->failed;
        for (int32_t i = 0; i < result->n_families && !failed; i++)
            if (may_displace(search->query, &result->families[i], search->query->capacity - 1))
                failed = !push(search, result->families[i]);
        free(result->families);
        search->report.work += result->work;
        search->report.n_scored += result->n_scored;
        search->report.n_postings += result->n_postings;
    }
    return !failed;
}

int sp_prefix_advance(sp_prefix_search *search, int64_t budget) {
    for (const int64_t pause = search->report.work + SLICE_WORK; search->report.work < pause;) {
        const int64_t left = budget - search->report.work;
        if (!search->n_pending || left <= 0 || search->n_families > MAX_FAMILIES) return 0;
        const int32_t size = fill_batch(search, left < SLICE_WORK ? left : SLICE_WORK);
        sp_query_run(search->query, expand, search, size);
        if (!queue_batch(search, size)) return -1;
    }
    return 1;
}

sp_prefix_report sp_prefix_summarize(const sp_prefix_search *search) {
    sp_prefix_report report = search->report;
    report.settled = true;
    report.cost = 1;
    for (int32_t i = 0; i < search->n_pending; i++) {
        const family *members = &search->families[search->heap[i]];
        if (!may_displace(search->query, members, 0)) continue;
        report.settled = false;
        report.bound = fmax(report.bound, members->bound);
        if (members->mass * report.cost > report.mass * (members->degree + 2)) {
            report.mass = members->mass;
            report.cost = members->degree + 2;
        }
    }
    return report;
}

static bool push_root(sp_prefix_search *search, int32_t output) {
    const sp_query *query = search->query;
    const family root = {.output = output, .rarest = search->active.n_gates};
    child everything = {.sums = query->totals[output]};
    if (query->penalty) {
        const sp_scorer scorer = sp_scorer_for(query, output, 0);
        const int32_t *rows = rows_of(search, root.rarest, output);
        for (int64_t i = 0; i < query->n_rows; i++)
            sweep(&scorer, &everything, query->residuals[output * query->n_rows + rows[i]]);
    }
    return push(search, with_bound(query, root, &everything));
}

sp_prefix_search *sp_prefix_create(sp_query *query, const sp_active_gates *active, const int64_t *gate_starts,
                                   const int32_t *gate_rows, int32_t degree) {
    const int n_threads = sp_pool_size(query->pool);
    sp_prefix_search *search = calloc(1, sizeof *search + (size_t)n_threads * sizeof(workspace));
    if (!search) return NULL;
    search->query = query;
    search->active = *active;
    search->gate_starts = gate_starts;
    search->gate_rows = gate_rows;
    search->degree = degree;
    bool ready = true;
    for (workspace *space = search->spaces; space < search->spaces + n_threads; space++) {
        /* One spare entry takes the store that a child seen before does not keep. */
        space->touched = malloc(((size_t)active->n_gates + 1) * sizeof *space->touched);
        space->children = calloc((size_t)active->n_gates + 1, sizeof *space->children);
        space->rows = malloc((size_t)query->n_rows * sizeof *space->rows);
        space->tails = malloc((size_t)query->n_rows * sizeof *space->tails);
        ready &= space->touched && space->children && space->rows && space->tails;
    }
    for (int32_t output = 0; degree && ready && output < query->n_outputs; output++) ready = push_root(search, output);
    if (ready) return search;
    sp_prefix_destroy(search);
    return NULL;
}

void sp_prefix_destroy(sp_prefix_search *search) {
    for (workspace *space = search->spaces; space < search->spaces + sp_pool_size(search->query->pool); space++) {
        free(space->touched);
        free(space->children);
        free(space->rows);
        free(space->tails);
    }
    free(search->families);
    free(search->heap);
    free(search);
}
