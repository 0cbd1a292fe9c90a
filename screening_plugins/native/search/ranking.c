/* The exact order of candidates: higher score, then lower degree, then earlier gates, then earlier output. */
#include <stdlib.h>
#include <string.h>

#include "search/score.h"

/* Cross-multiplying two Newton scores takes up to 368 bits. Arithmetic wraps, as two's complement does. */
enum { N_LIMBS = 12 };
typedef struct {
    uint32_t limbs[N_LIMBS];
} wide;

static wide widen(int64_t value) {
    wide result;
    memset(&result, value < 0 ? 0xff : 0, sizeof result);
    result.limbs[0] = (uint32_t)value;
    result.limbs[1] = (uint32_t)((uint64_t)value >> 32);
    return result;
}

static wide multiply_add(wide left, wide right, wide sum) {
    for (int i = 0; i < N_LIMBS; i++) {
        uint64_t carry = 0;
        for (int j = 0; left.limbs[i] && i + j < N_LIMBS; j++) {
            carry += (uint64_t)left.limbs[i] * right.limbs[j] + sum.limbs[i + j];
            sum.limbs[i + j] = (uint32_t)carry;
            carry >>= 32;
        }
    }
    return sum;
}

static wide multiply(wide left, wide right) { return multiply_add(left, right, widen(0)); }

static wide two_products(int64_t a, int64_t b, int64_t c, int64_t d) {
    return multiply_add(widen(a), widen(b), multiply(widen(c), widen(d)));
}

/* The numerator of one Newton score times the denominator of another. */
static wide cross(const sp_query *query, const sp_candidate *top, const sp_candidate *bottom) {
    const sp_sums total = query->totals[top->output];
    const wide deviation = two_products(total.hessian, top->sums.gradient, top->sums.hessian, -total.gradient);
    const int64_t whole = query->totals[bottom->output].hessian, part = bottom->sums.hessian;
    const wide denominator = multiply(widen(whole), two_products(part, whole - part, query->penalty, whole));
    return multiply(denominator, multiply(deviation, deviation));
}

static bool has_same_sums(const sp_candidate *a, const sp_candidate *b) {
    return a->sums.gradient == b->sums.gradient && a->sums.hessian == b->sums.hessian && a->output == b->output;
}

static int compare_scores(const sp_query *query, const sp_candidate *a, const sp_candidate *b) {
    if (a->below > b->above) return 1;
    if (b->below > a->above) return -1;
    if (!query->penalty) {
        const int64_t left = llabs(a->sums.gradient) * (1 + b->degree);
        const int64_t right = llabs(b->sums.gradient) * (1 + a->degree);
        return (left > right) - (left < right);
    }
    if (has_same_sums(a, b)) return 0;
    const wide left = cross(query, a, b), right = cross(query, b, a);
    for (int i = N_LIMBS; i--;)
        if (left.limbs[i] != right.limbs[i]) return left.limbs[i] > right.limbs[i] ? 1 : -1;
    return 0;
}

static bool precedes(const sp_query *query, const sp_candidate *a, const sp_candidate *b) {
    const int order = compare_scores(query, a, b);
    if (order) return order > 0;
    if (a->degree != b->degree) return a->degree < b->degree;
    for (int32_t i = 0; i < a->degree; i++)
        if (a->gates[i] != b->gates[i]) return a->gates[i] < b->gates[i];
    return a->output < b->output;
}

static sp_candidate *entries_of(const sp_query *query, int ranking) {
    return query->rankings + (int64_t)ranking * query->capacity;
}

static double floor_of(const sp_query *query, int ranking) {
    return query->sizes[ranking] < query->capacity ? 0 : entries_of(query, ranking)[query->capacity - 1].below;
}

/* Equal sums nearly always mean equal rows, so a ranking keeps only the first spelling of them. */
static void insert(sp_query *query, int ranking, const sp_candidate *candidate) {
    sp_candidate *entries = entries_of(query, ranking);
    const int32_t size = query->sizes[ranking];
    int32_t slot = 0;
    while (slot < size && !has_same_sums(&entries[slot], candidate)) slot++;
    if (slot == query->capacity) slot--;
    if (slot == size)
        query->sizes[ranking]++;
    else if (!precedes(query, candidate, &entries[slot]))
        return;
    int32_t place = slot;
    while (place && precedes(query, candidate, &entries[place - 1])) place--;
    memmove(&entries[place + 1], &entries[place], (size_t)(slot - place) * sizeof *entries);
    entries[place] = *candidate;
}

void sp_group_open(sp_group *group, sp_query *query, int thread) {
    group->query = query;
    group->thread = thread;
    group->floor = fmax(floor_of(query, 0), floor_of(query, 1 + thread));
    group->found = false;
}

void sp_group_consider(sp_group *group, sp_sums sums, int32_t output, const int32_t *gates, int32_t degree) {
    const sp_scorer scorer = sp_scorer_for(group->query, output, degree);
    const double above = sp_score_above(&scorer, sums);
    if (above == 0) return;
    const double least = fmax(sp_deviation(&scorer, (double)sums.gradient, (double)sums.hessian) - scorer.slack, 0);
    const double below = least * least / sp_spread(&scorer, (double)sums.hessian) * (1 - SP_RELATIVE_SLACK);
    sp_candidate candidate = {sums, below, above, output, degree};
    for (int32_t i = 0; i < degree; i++) {
        int32_t place = i;
        for (; place && candidate.gates[place - 1] > gates[i]; place--)
            candidate.gates[place] = candidate.gates[place - 1];
        candidate.gates[place] = gates[i];
    }
    if (group->found && !precedes(group->query, &candidate, &group->best)) return;
    group->best = candidate;
    group->found = true;
    group->floor = fmax(group->floor, below);
}

void sp_group_submit(sp_group *group) {
    if (!group->found) return;
    if (group->best.above >= floor_of(group->query, 0)) insert(group->query, 1 + group->thread, &group->best);
    sp_group_open(group, group->query, group->thread);
}

void sp_query_run(sp_query *query, sp_task run, void *context, int64_t n_tasks) {
    sp_pool_run(query->pool, run, context, n_tasks);
    for (int ranking = 1; ranking <= sp_pool_size(query->pool); ranking++) {
        for (int32_t i = 0; i < query->sizes[ranking]; i++) insert(query, 0, &entries_of(query, ranking)[i]);
        query->sizes[ranking] = 0;
    }
}

static void rank_empty_conjunction(void *context, int64_t task, int thread) {
    sp_query *query = context;
    sp_group group;
    sp_group_open(&group, query, thread);
    for (int32_t output = 0; output < query->n_outputs; output++)
        sp_group_consider(&group, query->totals[output], output, NULL, 0);
    sp_group_submit(&group);
}

void sp_query_start(sp_query *query) { sp_query_run(query, rank_empty_conjunction, query, 1); }
