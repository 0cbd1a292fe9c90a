/* Finds the leaves of a block of rows. Each row is one bit, so a split costs one selection for the whole block. */
#include "predict/sweep.h"

#include <string.h>

#include "common/vector.h"

#ifdef SP_AVX2
#include <immintrin.h>

SP_AVX2 static void look_up_avx2(const uint8_t *set, const uint8_t *bins, uint8_t *out) {
    const __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)set));
    const __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)set + 1));
    const __m256i bits = _mm256_set1_epi64x((int64_t)0x8040201008040201u), nibble = _mm256_set1_epi8(15);
    for (int row = 0; row < SP_BLOCK_ROWS; row += 32) {
        const __m256i bin = _mm256_loadu_si256((const __m256i *)(bins + row));
        const __m256i place = _mm256_and_si256(_mm256_srli_epi16(bin, 3), nibble);
        const __m256i byte = _mm256_blendv_epi8(_mm256_shuffle_epi8(low, place), _mm256_shuffle_epi8(high, place), bin);
        const __m256i bit = _mm256_shuffle_epi8(bits, _mm256_and_si256(bin, nibble));
        _mm256_storeu_si256((__m256i *)(out + row), _mm256_andnot_si256(byte, bit));
    }
}
#elif defined(SP_NEON)
#include <arm_neon.h>
#endif

/* Writes 0 for each bin in the set, and more for the others. */
static void look_up(const uint8_t *set, const uint8_t *bins, uint8_t *out) {
#ifdef SP_NEON
    const uint8x16x2_t bytes = {{vld1q_u8(set), vld1q_u8(set + 16)}};
    for (int row = 0; row < SP_BLOCK_ROWS; row += 16) {
        const uint8x16_t bin = vld1q_u8(bins + row);
        const uint8x16_t bit = vshlq_u8(vdupq_n_u8(1), vreinterpretq_s8_u8(vandq_u8(bin, vdupq_n_u8(7))));
        vst1q_u8(out + row, vbicq_u8(bit, vqtbl2q_u8(bytes, vshrq_n_u8(bin, 3))));
    }
#else
#ifdef SP_AVX2
    if (SP_HAS_AVX2) {
        look_up_avx2(set, bins, out);
        return;
    }
#endif
    for (int row = 0; row < SP_BLOCK_ROWS; row++) out[row] = (uint8_t)goes_right(set, bins[row]);
#endif
}

SP_VECTORIZED static void mask_tests(const sp_plan *plan, int32_t first, int32_t last, const uint8_t *rows,
                                     int64_t stride, row_mask *masks) {
    _Alignas(MASK_BYTES) uint8_t outside[SP_BLOCK_ROWS], packed[MASK_BYTES];
    for (int32_t index = first; index < last; index++) {
        const bin_test test = plan->tests[index];
        const uint8_t *bins = rows + test.feature * stride;
        uint8_t lowest = lowest_bin(test), span = bin_span(test);
        if (test.set >= THRESHOLD_SETS) {
            look_up(plan->sets[test.set], bins, outside);
            bins = outside, lowest = span = 0;
        }
        for (int j = 0; j < MASK_BYTES; j++) {
            uint8_t bits = 0;
            SP_UNROLL(8)
            for (int i = 0; i < 8; i++) bits |= (uint8_t)(bins[i * MASK_BYTES + j] - lowest) > span ? 1 << i : 0;
            packed[j] = bits;
        }
        memcpy(masks + index, packed, MASK_BYTES);
    }
}

void sp_mask_tests(const sp_plan *plan, int32_t first, int32_t last, const uint8_t *rows, int64_t stride,
                   row_mask *masks) {
    mask_tests(plan, first, last, rows, stride, masks);
}

#define EACH_WORD(w) \
    SP_UNROLL(1)     \
    for (int w = 0; w < MASK_WORDS; w++)

/* Eight masks. Compilers would turn a plain loop into a call of memset, which takes longer. */
static SP_ALWAYS_INLINE void clear(row_mask *masks) {
    SP_UNROLL(8)
    for (int k = 0; k < 8; k++) masks[k] = (row_mask){0};
}

static SP_ALWAYS_INLINE void split_rows(const row_mask *first, const row_mask *beyond, const row_mask *right,
                                        row_mask *restrict middle) {
    EACH_WORD(w) middle->words[w] = beyond->words[w] | (first->words[w] & right->words[w]);
}

/* Gives planes[b] the rows whose leaf's number has bit b set. */
static SP_ALWAYS_INLINE void number_leaves(const sweep_node *nodes, int n_leaves, const row_mask *restrict masks,
                                           row_mask *restrict planes) {
    /* from[k] holds the rows whose leaf is k or later. Each k is the middle of one split. */
    row_mask from[MAX_SWEPT_LEAVES + 8];
    EACH_WORD(w) from[0].words[w] = UINT64_MAX;
    clear(from + n_leaves);
    for (const sweep_node *node = nodes; node < nodes + n_leaves - 1; node++)
        split_rows(from + node->first, from + node->last + 1, masks + node->test, from + node->middle);
    /* Bit b of a number is the parity of the multiples of 2^b up to it. First count each k at its lowest bit. */
    for (int k = 0; k < n_leaves; k += 8) {
        const row_mask *eight = from + k;
        EACH_WORD(w) {
            planes[0].words[w] ^= eight[1].words[w] ^ eight[3].words[w] ^ eight[5].words[w] ^ eight[7].words[w];
            planes[1].words[w] ^= eight[2].words[w] ^ eight[6].words[w];
            planes[2].words[w] ^= eight[4].words[w];
        }
        if (k == 0) continue;
        row_mask *plane = planes + sp_lowest_bit((uint64_t)k);
        EACH_WORD(w) plane->words[w] ^= eight[0].words[w];
    }
    SP_UNROLL(7)
    for (int bit = 6; bit >= 0; bit--) EACH_WORD(w) planes[bit].words[w] ^= planes[bit + 1].words[w];
}

/* In each byte, bit i of planes[b] changes places with bit b of planes[i]. */
static SP_ALWAYS_INLINE void transpose(row_mask *planes) {
    EACH_WORD(w) {
        uint64_t words[8];
        SP_UNROLL(8)
        for (int b = 0; b < 8; b++) words[b] = planes[b].words[w];
        SP_UNROLL(3)
        for (int step = 0; step < 3; step++) {
            const int shift = 1 << step;
            const uint64_t lower = UINT64_MAX / ((1u << shift) + 1); /* 0x55.., 0x33.., 0x0F.. */
            SP_UNROLL(8)
            for (int b = 0; b < 8; b++) {
                if (b & shift) continue;
                const uint64_t differ = (words[b] >> shift ^ words[b + shift]) & lower;
                words[b + shift] ^= differ;
                words[b] ^= differ << shift;
            }
        }
        SP_UNROLL(8)
        for (int b = 0; b < 8; b++) planes[b].words[w] = words[b];
    }
}

SP_VECTORIZED static void sweep(const sp_plan *plan, const tree_plan *tree, const row_mask *masks, row_mask labels[8]) {
    const sweep_node *nodes = plan->sweep_nodes + tree->first_node;
    for (int leaf = 0; leaf < tree->n_leaves; leaf += 8) sp_prefetch(plan->leaves + tree->first_leaf + leaf);
    clear(labels);
    if (tree->oblivious)
        for (int level = 0; level < tree->n_nodes; level++)
            labels[tree->n_nodes - 1 - level] = masks[nodes[level].test];
    else
        number_leaves(nodes, tree->n_leaves, masks, labels);
    transpose(labels);
}

void sp_sweep(const sp_plan *plan, const tree_plan *tree, const row_mask *masks, row_mask labels[8]) {
    sweep(plan, tree, masks, labels);
}
