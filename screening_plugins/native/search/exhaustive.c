/* Scores every nominal conjunction from bitsets, supported or not: the reference that the others must beat. */
#include <string.h>

#include "common/portable.h"
#include "search/score.h"

typedef struct {
    sp_query *query;
    const uint64_t *bits;
    int32_t n_gates, length;
    int64_t n_words;
    const int32_t *prefixes;
    uint64_t *scratch;
} enumeration;

static sp_sums sum_common_rows(const uint64_t *a, const uint64_t *b, int64_t n_words, const sp_sums *residuals) {
    sp_sums sums = {0, 0};
    for (int64_t word = 0; word < n_words; word++)
        for (uint64_t rows = a[word] & b[word]; rows; rows &= rows - 1)
            sp_add(&sums, residuals[64 * word + sp_lowest_bit(rows)]);
    return sums;
}

static void extend_prefix(void *context, int64_t task, int thread) {
    const enumeration *job = context;
    sp_query *query = job->query;
    const int32_t length = job->length;
    const int64_t n_words = job->n_words;
    int32_t gates[SP_MAX_DEGREE];
    uint64_t *support = job->scratch + thread * n_words;
    memset(support, 0xff, (size_t)n_words * sizeof *support);
    for (int32_t i = 0; i < length; i++) {
        gates[i] = job->prefixes[task * length + i];
        for (int64_t word = 0; word < n_words; word++) support[word] &= job->bits[gates[i] * n_words + word];
    }
    sp_group group;
    sp_group_open(&group, query, thread);
    for (int32_t output = 0; output < query->n_outputs; output++) {
        const sp_scorer scorer = sp_scorer_for(query, output, length + 1);
        const sp_sums *residuals = query->residuals + output * query->n_rows;
        for (int32_t gate = length ? gates[length - 1] + 1 : 0; gate < job->n_gates; gate++) {
            gates[length] = gate;
            const sp_sums sums = sum_common_rows(support, job->bits + gate * n_words, n_words, residuals);
            sp_group_offer_child(&group, &scorer, sums, output, gates, length + 1);
        }
        sp_group_submit(&group);
    }
}

void sp_enumerate(sp_query *query, const uint64_t *bits, int32_t n_gates, int64_t n_words, const int32_t *prefixes,
                  int64_t n_prefixes, int32_t length, uint64_t *scratch) {
    enumeration job = {query, bits, n_gates, length, n_words, prefixes, scratch};
    sp_query_run(query, extend_prefix, &job, n_prefixes);
}
