/* The sweep of margins.c in AVX-512, for whole blocks. Labels stay in registers, and so do small trees' leaves. */
#include "predict/wide.h"

#ifdef SP_AVX512
#include <immintrin.h>

enum { VECTORS = BLOCK_ROWS / VECTOR_ROWS, TABLE = 16, MAX_TABLES = 8 };

SP_AVX512 static SP_ALWAYS_INLINE __m512i relabelled(int oblivious, __m512i labels, __mmask64 right, __m512i label) {
    if (!oblivious) return _mm512_mask_mov_epi8(labels, right, label);
    labels = _mm512_add_epi8(labels, labels);
    return _mm512_mask_sub_epi8(labels, right, labels, _mm512_set1_epi8(-1));
}

SP_AVX512 static SP_ALWAYS_INLINE void sweep(const sp_plan *plan, int64_t tree, int oblivious, const uint8_t *rows,
                                             int64_t stride, uint8_t *out) {
    const sp_test_node *splits = splits_of(plan, tree);
    const int n_tests = oblivious ? plan->shapes[tree].depth : (int)count_splits(plan, tree);
    const __m512i bits = _mm512_set1_epi64((int64_t)0x8040201008040201u), nibble = _mm512_set1_epi8(15);
    __m512i labels[VECTORS], next = _mm512_setzero_si512();
    SP_UNROLL(8) for (int v = 0; v < VECTORS; v++) labels[v] = next;
    for (int k = 0; k < n_tests; k++) {
        const uint8_t *bins = rows + splits[k].feature * stride;
        const __m512i here = _mm512_set1_epi8((char)splits[k].link);
        next = _mm512_add_epi8(next, _mm512_set1_epi8(1));
        if (splits[k].set < SP_THRESHOLD_SETS) {
            const __m512i lowest = _mm512_set1_epi8((char)lowest_of(splits + k));
            const __m512i span = _mm512_set1_epi8((char)span_of(splits + k));
            SP_UNROLL(8) for (int v = 0; v < VECTORS; v++) {
                const __mmask64 tested = oblivious ? ~(__mmask64)0 : _mm512_cmpeq_epi8_mask(labels[v], here);
                const __m512i bin = _mm512_sub_epi8(_mm512_loadu_si512(bins + v * VECTOR_ROWS), lowest);
                labels[v] = relabelled(oblivious, labels[v], _mm512_mask_cmpgt_epu8_mask(tested, bin, span), next);
            }
            continue;
        }
        const __m128i *set = (const __m128i *)set_of(plan, splits + k);
        const __m512i low = _mm512_broadcast_i32x4(_mm_loadu_si128(set));
        const __m512i high = _mm512_broadcast_i32x4(_mm_loadu_si128(set + 1));
        SP_UNROLL(8) for (int v = 0; v < VECTORS; v++) {
            const __mmask64 tested = oblivious ? ~(__mmask64)0 : _mm512_cmpeq_epi8_mask(labels[v], here);
            const __m512i bin = _mm512_loadu_si512(bins + v * VECTOR_ROWS);
            const __m512i place = _mm512_and_si512(_mm512_srli_epi16(bin, 3), nibble);
            const __m512i byte = _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(low, place), _mm512_movepi8_mask(bin), high, place);
            const __m512i bit = _mm512_shuffle_epi8(bits, _mm512_and_si512(bin, nibble));
            labels[v] = relabelled(oblivious, labels[v], _mm512_mask_testn_epi8_mask(tested, byte, bit), next);
        }
    }
    SP_UNROLL(8) for (int v = 0; v < VECTORS; v++) _mm512_storeu_si512(out + v * VECTOR_ROWS, labels[v]);
}

/* One instruction looks eight labels up in a table of 16 leaves. A row adds what its own table gave. */
SP_AVX512 static SP_ALWAYS_INLINE void add_leaves(int n_tables, const double *leaves, const uint8_t *labels, double *margins) {
    __m512d halves[2 * MAX_TABLES];
    _Alignas(VECTOR_ROWS) __mmask64 in_table[MAX_TABLES][VECTORS];
    SP_UNROLL(16) for (int half = 0; half < 2 * n_tables; half++) halves[half] = _mm512_loadu_pd(leaves + 8 * half);
    for (int v = 0; v < VECTORS && n_tables > 1; v++) {
        const __m512i table = _mm512_and_si512(_mm512_loadu_si512(labels + v * VECTOR_ROWS), _mm512_set1_epi8(-TABLE));
        SP_UNROLL(8) for (int t = 0; t < n_tables; t++)
            in_table[t][v] = _mm512_cmpeq_epi8_mask(table, _mm512_set1_epi8((char)(t * TABLE)));
    }
    for (int row = 0; row < BLOCK_ROWS; row += 8) {
        const __m512i label = _mm512_cvtepu8_epi64(_mm_loadl_epi64((const __m128i *)(labels + row)));
        __m512d margin = _mm512_loadu_pd(margins + row);
        SP_UNROLL(8) for (int t = 0; t < n_tables; t++) {
            const __mmask8 own = n_tables > 1 ? ((const uint8_t *)in_table[t])[row / 8] : 255;
            margin = _mm512_mask_add_pd(margin, own, margin, _mm512_permutex2var_pd(halves[2 * t], label, halves[2 * t + 1]));
        }
        _mm512_storeu_pd(margins + row, margin);
    }
}

SP_AVX512 void sp_sweep_wide(const sp_plan *plan, int64_t tree, const uint8_t *rows, int64_t stride, double *margins) {
    _Alignas(VECTOR_ROWS) uint8_t labels[BLOCK_ROWS];
    if (plan->shapes[tree].oblivious)
        sweep(plan, tree, 1, rows, stride, labels);
    else
        sweep(plan, tree, 0, rows, stride, labels);
    const double *leaves = leaves_of(plan, tree);
    const int64_t n_tables = count_splits(plan, tree) / TABLE + 1;
    if (n_tables == 1)
        add_leaves(1, leaves, labels, margins);
    else if (n_tables == 2)
        add_leaves(2, leaves, labels, margins);
    else if (n_tables <= 4)
        add_leaves(4, leaves, labels, margins);
    else if (n_tables <= MAX_TABLES)
        add_leaves(MAX_TABLES, leaves, labels, margins);
    else
        for (int row = 0; row < BLOCK_ROWS; row++) margins[row] += leaves[labels[row]];
}
#endif
