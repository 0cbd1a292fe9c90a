#include "trainer/partition.h"

#include <string.h>

#include "common/vector.h"

/* Counted from 1, the missing bin wraps round to 255, so one comparison serves both directions. */
static uint8_t lowest_bin_left(const sp_test *test) { return !test->missing_left; }
static int n_bins_left(const sp_test *test) { return test->split_bin + test->missing_left; }

/* Each row is written to both sides and only one side advances, since a branch could not be predicted. */
static inline int32_t separate(const sp_test *test, bool by_set, int32_t *rows, int32_t n_rows,
                               int32_t *restrict right) {
    const uint8_t *bins = test->values.dense, *set = test->set, lowest = lowest_bin_left(test);
    const int n_bins = n_bins_left(test);
    int64_t n_left = 0;
    for (int64_t i = 0; i < n_rows; i++) {
        const int32_t row = rows[i];
        const uint8_t bin = bins[row];
        rows[n_left] = right[i - n_left] = row;
        n_left += by_set ? set[bin / 8] >> bin % 8 & 1 : (uint8_t)(bin - lowest) < n_bins;
    }
    return (int32_t)n_left;
}

#ifdef SP_AVX512
#include <immintrin.h>

/* Returns which of 16 bins go left. */
SP_AVX512 static inline __mmask16 test_bins(const sp_test *test, __m512i bins) {
    if (!test->set)
        return _mm512_cmplt_epu32_mask(_mm512_sub_epi32(bins, _mm512_set1_epi32(lowest_bin_left(test))),
                                       _mm512_set1_epi32(n_bins_left(test)));
    const __m512i words =
        _mm512_permutexvar_epi32(_mm512_srli_epi32(bins, 5), _mm512_maskz_loadu_epi32(0xFF, test->set));
    return _mm512_test_epi32_mask(_mm512_rorv_epi32(words, bins), _mm512_set1_epi32(1));
}

/* Bins are fetched one by one, since a gather instruction is slower once it misses the first cache. */
SP_AVX512 static int32_t separate_by_16(const sp_test test, int32_t *rows, int32_t n_rows, int32_t *right) {
    enum { AT_ONCE = 512 };
    int64_t n_left = 0;
    for (int64_t first = 0; first < n_rows; first += AT_ONCE) {
        const int64_t end = n_rows - first < AT_ONCE ? n_rows : first + AT_ONCE;
        uint8_t bins[AT_ONCE];
        SP_UNROLL(8)
        for (int64_t i = first; i < end; i++) bins[i - first] = test.values.dense[rows[i]];
        for (int64_t i = first; i < end; i += 16) {
            const __mmask16 live = end - i < 16 ? (1 << (end - i)) - 1 : 0xFFFF;
            const __mmask16 left =
                live & test_bins(&test, _mm512_cvtepu8_epi32(_mm_loadu_si128((__m128i *)(bins + i - first))));
            const __m512i some = _mm512_maskz_loadu_epi32(live, rows + i);
            _mm512_mask_storeu_epi32(rows + n_left, live, _mm512_mask_compress_epi32(some, left, some));
            _mm512_mask_storeu_epi32(right + i - n_left, live, _mm512_mask_compress_epi32(some, ~left, some));
            n_left += sp_count_bits(left);
        }
    }
    return (int32_t)n_left;
}
#endif

static int32_t separate_rows(const sp_test *test, int32_t *rows, int32_t n_rows, int32_t *right) {
#ifdef SP_AVX512
    if (SP_HAS_AVX512) return separate_by_16(*test, rows, n_rows, right);
#endif
    return test->set ? separate(test, true, rows, n_rows, right) : separate(test, false, rows, n_rows, right);
}

/* A sparse column is numeric. */
static bool goes_left(const sp_test *test, uint8_t bin) {
    return (uint8_t)(bin - lowest_bin_left(test)) < n_bins_left(test);
}

/* Most rows go where zero does. The others are found by merging the rows with the column's entries. */
static int32_t partition_sparse(const sp_test *test, int32_t *rows, int32_t n_rows, int32_t *others) {
    const column *values = &test->values;
    const bool zero_left = goes_left(test, values->zero_bin);
    int64_t n_others = 0, n_settled = 0;
    for (int64_t i = 0, entry = 0; i < n_rows && entry < values->n_entries;) {
        if (rows[i] < values->rows[entry]) {
            i = seek_row(rows, i, n_rows, values->rows[entry]);
        } else if (rows[i] > values->rows[entry]) {
            entry = seek_row(values->rows, entry, values->n_entries, rows[i]);
        } else if (goes_left(test, entry_bin(values, entry++)) != zero_left) {
            memmove(rows + n_settled - n_others, rows + n_settled, (size_t)(i - n_settled) * sizeof *rows);
            others[n_others++] = rows[i];
            n_settled = ++i;
        }
    }
    const int64_t n_zeros = n_rows - n_others;
    memmove(rows + n_settled - n_others, rows + n_settled, (size_t)(n_rows - n_settled) * sizeof *rows);
    if (!zero_left) memmove(rows + n_others, rows, (size_t)n_zeros * sizeof *rows);
    memcpy(rows + (zero_left ? n_zeros : 0), others, (size_t)n_others * sizeof *rows);
    return (int32_t)(zero_left ? n_zeros : n_others);
}

int32_t sp_partition(const sp_test *test, int32_t *rows, int32_t n_rows, int32_t *spare) {
    if (!test->values.dense) return partition_sparse(test, rows, n_rows, spare);
    const int32_t n_left = separate_rows(test, rows, n_rows, spare);
    memcpy(rows + n_left, spare, (size_t)(n_rows - n_left) * sizeof *rows);
    return n_left;
}
