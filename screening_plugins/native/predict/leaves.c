/* Adds to each row of a block the value of its leaf. */
#include "common/vector.h"
#include "predict/sweep.h"

#ifdef SP_AVX512
#include <immintrin.h>

enum { FEW_LEAVES = 16, TABLE = 32, MAX_TABLES = MAX_SWEPT_LEAVES / TABLE };

SP_AVX512 static void add_few(const double *leaves, const uint8_t *labels, double *margins) {
    const __m512d first = _mm512_loadu_pd(leaves), second = _mm512_loadu_pd(leaves + 8);
    for (int row = 0; row < SP_BLOCK_ROWS; row += 8) {
        const __m512i label = _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i *)(labels + row)));
        const __m512d value = _mm512_permutex2var_pd(first, label, second);
        _mm512_storeu_pd(margins + row, _mm512_add_pd(_mm512_loadu_pd(margins + row), value));
    }
}

/* One instruction looks 16 labels up in a table of 32 half-doubles. A label of another table stays, for its turn. */
SP_AVX512 static SP_ALWAYS_INLINE void add_tables(int n_tables, const double *leaves, const uint8_t *labels,
                                                  double *margins) {
    const __m512i even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    const __m512i odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
    const __m512i early = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    const __m512i late = _mm512_add_epi32(early, _mm512_set1_epi32(8));
    __m512i lows[2 * MAX_TABLES], highs[2 * MAX_TABLES];
    SP_UNROLL(16)
    for (int k = 0; k < 2 * n_tables; k++) {
        const __m512i first = _mm512_loadu_si512(leaves + 16 * k), second = _mm512_loadu_si512(leaves + 16 * k + 8);
        lows[k] = _mm512_permutex2var_epi32(first, even, second);
        highs[k] = _mm512_permutex2var_epi32(first, odd, second);
    }
    for (int row = 0; row < SP_BLOCK_ROWS; row += 16) {
        const __m512i label = _mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(labels + row)));
        const __m512i table = _mm512_srli_epi32(label, 5);
        __m512i low = label, high = label;
        SP_UNROLL(8)
        for (int t = 0; t < n_tables; t++) {
            const __mmask16 own = n_tables > 1 ? _mm512_cmpeq_epi32_mask(table, _mm512_set1_epi32(t)) : 0xFFFF;
            low = _mm512_mask2_permutex2var_epi32(lows[2 * t], low, own, lows[2 * t + 1]);
            high = _mm512_mask2_permutex2var_epi32(highs[2 * t], high, own, highs[2 * t + 1]);
        }
        SP_UNROLL(2)
        for (int half = 0; half < 2; half++) {
            const __m512d value = _mm512_castsi512_pd(_mm512_permutex2var_epi32(low, half ? late : early, high));
            double *some = margins + row + 8 * half;
            _mm512_storeu_pd(some, _mm512_add_pd(_mm512_loadu_pd(some), value));
        }
    }
}

SP_AVX512 static void add_avx512(int n_leaves, const double *leaves, const uint8_t *labels, double *margins) {
    if (n_leaves <= FEW_LEAVES)
        add_few(leaves, labels, margins);
    else if (n_leaves <= TABLE)
        add_tables(1, leaves, labels, margins);
    else if (n_leaves <= 2 * TABLE)
        add_tables(2, leaves, labels, margins);
    else if (n_leaves <= 3 * TABLE)
        add_tables(3, leaves, labels, margins);
    else if (n_leaves <= 4 * TABLE)
        add_tables(4, leaves, labels, margins);
    else if (n_leaves <= 6 * TABLE)
        add_tables(6, leaves, labels, margins);
    else
        add_tables(MAX_TABLES, leaves, labels, margins);
}
#endif

/* A margin is loaded and stored once for all of these trees. `volatile` keeps compilers from loading the labels as
   vectors, only to take them apart again, which doubles the time. */
static SP_ALWAYS_INLINE void add_group(const sp_plan *plan, const tree_plan *trees, int n_trees,
                                       const volatile uint8_t *labels, double *restrict margins) {
    const double *leaves[LEAF_GROUP];
    for (int k = 0; k < n_trees; k++) leaves[k] = plan->leaves + trees[k].first_leaf;
    for (const double *end = margins + SP_BLOCK_ROWS; margins < end; margins += 4, labels += 4) SP_UNROLL(4)
    for (int row = 0; row < 4; row++) {
        double margin = margins[row];
        SP_UNROLL(8)
        for (int k = 0; k < n_trees; k++) margin += leaves[k][labels[k * SP_BLOCK_ROWS + row]];
        margins[row] = margin;
    }
}

void sp_add_leaves(const sp_plan *plan, const tree_plan *trees, int n_trees, const uint8_t *labels, double *margins) {
#ifdef SP_AVX512
    if (SP_HAS_AVX512) {
        for (int k = 0; k < n_trees; k++)
            add_avx512(trees[k].n_leaves, plan->leaves + trees[k].first_leaf, labels + k * SP_BLOCK_ROWS, margins);
        return;
    }
#endif
    if (n_trees == LEAF_GROUP)
        add_group(plan, trees, LEAF_GROUP, labels, margins);
    else
        for (int k = 0; k < n_trees; k++) add_group(plan, trees + k, 1, labels + k * SP_BLOCK_ROWS, margins);
}
