/* LambdaRank and NDCG, a query at a time. */
#include <math.h>

#include "common/vector.h"
#include "core/api.h"
#include "core/numbers.h"

/* A query's rows from the highest margin down. Row numbers are held as doubles, to share the scratch space. */
typedef struct {
    int64_t n_rows;
    double *rows, *scores, *gains, *gradients, *hessians, *pulls, *bends, *spare;
} ranking;

/* Merges two runs of rows by descending margin. Ties keep their order. */
static void merge(const double *margins, const double *from, int64_t middle, int64_t end, double *to) {
    for (int64_t first = 0, second = middle, at = 0; at < end; at++) {
        const int takes_second =
            first == middle || (second < end && margins[(int64_t)from[second]] > margins[(int64_t)from[first]]);
        to[at] = from[takes_second ? second : first];
        second += takes_second, first += !takes_second;
    }
}

static ranking rank_rows(const sp_queries *queries, int64_t query, const double *margins, double *scratch) {
    const int64_t first = queries->starts[query], n = queries->starts[query + 1] - first;
    ranking ranked = {n,
                      scratch,
                      scratch + n,
                      scratch + 2 * n,
                      scratch + 3 * n,
                      scratch + 4 * n,
                      scratch + 5 * n,
                      scratch + 6 * n,
                      scratch + 7 * n};
    for (int64_t i = 0; i < n; i++) ranked.rows[i] = (double)queries->order[first + i];
    for (int64_t run = 1; run < n; run *= 2) {
        double *merged = ranked.spare;
        for (int64_t at = 0; at < n; at += 2 * run)
            merge(margins, ranked.rows + at, smaller(run, n - at), smaller(2 * run, n - at), merged + at);
        ranked.spare = ranked.rows, ranked.rows = merged;
    }
    for (int64_t i = 0; i < n; i++)
        ranked.scores[i] = margins[(int64_t)ranked.rows[i]], ranked.gains[i] = queries->gains[(int64_t)ranked.rows[i]];
    return ranked;
}

/* What each row below the leader adds to its own gradient and hessian. The leader's gradient gets the opposite. */
SP_VECTORIZED static void pair_terms(int64_t leader, int64_t n_rows, const double *restrict scores,
                                     const double *restrict gains, const double *restrict discounts,
                                     double *restrict pulls, double *restrict bends) {
    for (int64_t i = leader + 1; i < n_rows; i++) {
        const double stake = (gains[leader] - gains[i]) * (discounts[leader] - discounts[i]);
        const double lead = scores[leader] - scores[i], wrong = 1 / (1 + exponential(stake > 0 ? lead : -lead));
        pulls[i] = stake * wrong, bends[i] = fabs(stake) * wrong * (1 - wrong);
    }
}

void sp_rank_gradients(const sp_queries *queries, int64_t query, const double *margins, double *gradients,
                       double *hessians, double *scratch) {
    const ranking ranked = rank_rows(queries, query, margins, scratch);
    const int64_t n = ranked.n_rows;
    for (int64_t i = 0; i < n; i++) ranked.gradients[i] = ranked.hessians[i] = 0;
    for (int64_t leader = 0; leader < smaller(queries->n_leaders, n); leader++) {
        pair_terms(leader, n, ranked.scores, ranked.gains, queries->discounts, ranked.pulls, ranked.bends);
        double pull = 0, bend = 0;
        for (int64_t i = leader + 1; i < n; i++) {
            ranked.gradients[i] += ranked.pulls[i], pull += ranked.pulls[i];
            ranked.hessians[i] += ranked.bends[i], bend += ranked.bends[i];
        }
        ranked.gradients[leader] -= pull, ranked.hessians[leader] += bend;
    }
    const double factor = queries->ideals[query] > 0 ? queries->weights[query] / queries->ideals[query] : 0;
    for (int64_t i = 0; i < n; i++) {
        gradients[(int64_t)ranked.rows[i]] = ranked.gradients[i] * factor;
        hessians[(int64_t)ranked.rows[i]] = ranked.hessians[i] * factor;
    }
}

void sp_rank_losses(const sp_queries *queries, const double *margins, double *losses, double *scratch) {
    for (int64_t query = 0; query < queries->n_queries; query++) {
        const ranking ranked = rank_rows(queries, query, margins, scratch);
        double total = 0;
        for (int64_t first = 0, end = 0; first < smaller(queries->cutoff, ranked.n_rows); first = end) {
            double gain = 0, discount = 0;
            do {
                gain += ranked.gains[end], discount += end < queries->cutoff ? queries->discounts[end] : 0;
            } while (++end < ranked.n_rows && ranked.scores[end] == ranked.scores[first]);
            total += gain * discount / (double)(end - first);
        }
        losses[query] = queries->top_ideals[query] > 0 ? 1 - total / queries->top_ideals[query] : 0;
    }
}
