/* Both scores as deviation^2 / spread in floating point. That only filters: ranking.c decides exactly. */
#ifndef SP_SEARCH_SCORE_H
#define SP_SEARCH_SCORE_H
#include <math.h>
#include <stdbool.h>

#include "common/pool.h"
#include "search/api.h"

/* Sums are at most 2^52, so centring one, or sorting rows by a rounded ratio, errs by a few units. */
#define SP_CENTRING_SLACK 8.0
#define SP_RELATIVE_SLACK 1e-12

/* Scores the conjunctions of one output and degree. */
typedef struct {
    sp_sums total;
    double mean, slack, total_hessian, curvature, offset;
} sp_scorer;

static inline sp_scorer sp_scorer_for(const sp_query *query, int32_t output, int32_t degree) {
    if (!query->penalty) return (sp_scorer){.total = {0, 1}, .offset = (1.0 + degree) * (1.0 + degree)};
    const sp_sums total = query->totals[output];
    const double hessian = (double)total.hessian;
    return (sp_scorer){
        total, (double)total.gradient / hessian, SP_CENTRING_SLACK, hessian, 1 / hessian, (double)query->penalty};
}

static inline double sp_deviation(const sp_scorer *scorer, double gradient, double hessian) {
    return fabs(gradient - scorer->mean * hessian);
}

static inline double sp_spread(const sp_scorer *scorer, double hessian) {
    return scorer->curvature * hessian * (scorer->total_hessian - hessian) + scorer->offset;
}

/* False only if the exact score is below `floor`. */
static inline bool sp_may_reach(const sp_scorer *scorer, double gradient, double hessian, double floor) {
    const double deviation = sp_deviation(scorer, gradient, hessian) + scorer->slack;
    return deviation * deviation >= floor * (1 - SP_RELATIVE_SLACK) * sp_spread(scorer, hessian);
}

/* At least the exact score, and zero if and only if that is zero. */
static inline double sp_score_above(const sp_scorer *scorer, sp_sums sums) {
    const double deviation = sp_deviation(scorer, (double)sums.gradient, (double)sums.hessian);
    /* A small deviation keeps the two products within 2^64 of each other, so wrapping loses nothing. */
    if (deviation <= scorer->slack && (uint64_t)sums.gradient * (uint64_t)scorer->total.hessian ==
                                          (uint64_t)sums.hessian * (uint64_t)scorer->total.gradient)
        return 0;
    const double most = deviation + scorer->slack;
    return most * most / sp_spread(scorer, (double)sums.hessian) * (1 + SP_RELATIVE_SLACK);
}

static inline void sp_add(sp_sums *sums, sp_sums more) {
    sums->gradient += more.gradient;
    sums->hessian += more.hessian;
}

/* The best candidate of a group, which is all that the group adds to a ranking: that keeps rankings diverse. */
typedef struct {
    sp_query *query;
    int thread;
    double floor; /* a lower score changes nothing */
    bool found;
    sp_candidate best;
} sp_group;

void sp_group_open(sp_group *group, sp_query *query, int thread);
/* `gates` may come in any order. */
void sp_group_consider(sp_group *group, sp_sums sums, int32_t output, const int32_t *gates, int32_t degree);
/* Moves the group's best into its thread's ranking, and leaves the group empty. */
void sp_group_submit(sp_group *group);

/* Offers a child, whose gate is already the last of `gates`. Single gates are each a group of their own. */
static inline void sp_group_offer_child(sp_group *group, const sp_scorer *scorer, sp_sums sums, int32_t output,
                                        const int32_t *gates, int32_t degree) {
    if (!sp_may_reach(scorer, (double)sums.gradient, (double)sums.hessian, group->floor)) return;
    sp_group_consider(group, sums, output, gates, degree);
    if (degree == 1) sp_group_submit(group);
}

/* Runs the tasks, then merges the threads' rankings. The result does not depend on who ran what. */
void sp_query_run(sp_query *query, sp_task run, void *context, int64_t n_tasks);

/* The position in `active->gates` of the row's first gate that is at least `gate`. */
static inline int64_t sp_seek_gate(const sp_active_gates *active, int32_t row, int32_t gate) {
    int64_t first = active->starts[row], length = active->starts[row + 1] - first;
    for (; length > 1; length -= length / 2) first += active->gates[first + length / 2 - 1] < gate ? length / 2 : 0;
    return first + (length && active->gates[first] < gate);
}

#endif
