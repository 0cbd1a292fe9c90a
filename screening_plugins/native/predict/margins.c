/* Adds trees to margins. Every path adds a row's trees in their order, so all give the same bits. */
#include <string.h>

#include "common/pool.h"
#include "predict/wide.h"

#ifdef SP_AVX2
#include <immintrin.h>
#endif

enum { FEW_ROWS = 6, MAX_LABEL = 255, GROUP = 4, LANES = 32 };

typedef struct {
    const sp_plan *plan;
    int64_t first, last;
    const uint8_t *binned;
    int64_t stride, n_rows;
    double *margins;
    int64_t margin_stride;
} prediction;

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

/* ---- Walking: one step a level. Many walks go side by side, so that none waits for memory alone. ---- */

static inline int32_t step(const sp_plan *plan, const sp_test_node *node, const uint8_t *row, int64_t stride) {
    return node->link + goes_right(set_of(plan, node), row[node->feature * stride]);
}

/* One row through the trees of one output, from `tree` on. */
static double walk_trees(const prediction *job, int64_t tree, const uint8_t *row, double margin) {
    const sp_plan *plan = job->plan;
    while (tree < job->last) {
        const double *values[LANES];
        const sp_test_node *roots[LANES];
        int32_t at[LANES], walking[LANES], n_lanes = 0, n_walking = 0, depth = 0;
        for (; n_lanes < LANES && tree < job->last; n_lanes++, tree += plan->n_outputs) {
            const sp_tree_shape shape = plan->shapes[tree];
            int32_t leaf = 0;
            if (shape.oblivious) {
                const sp_test_node *level = splits_of(plan, tree), *end = level + shape.depth;
                for (; level < end; level++)
                    leaf = 2 * leaf + goes_right(set_of(plan, level), row[level->feature * job->stride]);
                values[n_lanes] = leaves_of(plan, tree);
            } else {
                values[n_lanes] = plan->value + plan->offsets[tree];
                roots[n_lanes] = plan->nodes + plan->offsets[tree];
                walking[n_walking++] = n_lanes;
                depth = shape.depth > depth ? shape.depth : depth;
            }
            at[n_lanes] = leaf;
        }
        while (depth--)
            for (int32_t i = 0; i < n_walking; i++) {
                const int32_t lane = walking[i];
                at[lane] = step(plan, roots[lane] + at[lane], row, job->stride);
            }
        for (int32_t lane = 0; lane < n_lanes; lane++) margin += values[lane][at[lane]];
    }
    return margin;
}

/* A block of rows through one tree that has too many leaves to sweep. */
static void walk_rows(const prediction *job, int64_t tree, const uint8_t *rows, int n_rows, double *margins) {
    const sp_plan *plan = job->plan;
    const int64_t root = plan->offsets[tree];
    int32_t at[BLOCK_ROWS] = {0};
    for (int32_t level = 0; level < plan->shapes[tree].depth; level++)
        for (int row = 0; row < n_rows; row++) at[row] = step(plan, plan->nodes + root + at[row], rows + row, job->stride);
    for (int row = 0; row < n_rows; row++) margins[row] += plan->value[root + at[row]];
}

/* ---- Sweeping: every row takes every test, a vector of rows at a time, and carries its label in a byte. ---- */

#ifdef SP_AVX2
SP_AVX2 static void look_up_avx2(const uint8_t *set, const uint8_t *bins, int width, uint8_t *out) {
    const __m256i low = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)set));
    const __m256i high = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)set + 1));
    const __m256i bits = _mm256_set1_epi64x((int64_t)0x8040201008040201u), nibble = _mm256_set1_epi8(15);
    for (int row = 0; row < width; row += 32) {
        const __m256i bin = _mm256_loadu_si256((const __m256i *)(bins + row));
        const __m256i place = _mm256_and_si256(_mm256_srli_epi16(bin, 3), nibble);
        const __m256i byte = _mm256_blendv_epi8(_mm256_shuffle_epi8(low, place), _mm256_shuffle_epi8(high, place), bin);
        const __m256i bit = _mm256_and_si256(byte, _mm256_shuffle_epi8(bits, _mm256_and_si256(bin, nibble)));
        _mm256_storeu_si256((__m256i *)(out + row), _mm256_cmpeq_epi8(bit, _mm256_setzero_si256()));
    }
}
#endif

/* Writes 0 for each bin in the set, and more for the others. */
static void look_up(const uint8_t *set, const uint8_t *bins, int width, uint8_t *out) {
#ifdef SP_AVX2
    if (SP_HAS_AVX2) {
        look_up_avx2(set, bins, width, out);
        return;
    }
#endif
    for (int row = 0; row < width; row++) out[row] = (uint8_t)goes_right(set, bins[row]);
}

SP_VECTORIZED static void sweep(const prediction *job, int64_t tree, const uint8_t *rows, int n_vectors,
                                uint8_t *restrict labels) {
    const sp_plan *plan = job->plan;
    const sp_tree_shape shape = plan->shapes[tree];
    const sp_test_node *splits = splits_of(plan, tree);
    const int n_tests = shape.oblivious ? shape.depth : (int)count_splits(plan, tree), width = n_vectors * VECTOR_ROWS;
    _Alignas(VECTOR_ROWS) uint8_t outside[BLOCK_ROWS];
    memset(labels, 0, BLOCK_ROWS);
    for (int k = 0; k < n_tests; k++) {
        const uint8_t *bins = rows + splits[k].feature * job->stride;
        uint8_t lowest = lowest_of(splits + k), span = span_of(splits + k);
        if (splits[k].set >= SP_THRESHOLD_SETS) {
            look_up(set_of(plan, splits + k), bins, width, outside);
            bins = outside, lowest = span = 0;
        }
        const uint8_t here = (uint8_t)splits[k].link, right = (uint8_t)(k + 1);
        if (shape.oblivious)
            for (int row = 0; row < width; row++)
                labels[row] = (uint8_t)(2 * labels[row] + ((uint8_t)(bins[row] - lowest) > span));
        else
            for (int row = 0; row < width; row++)
                labels[row] = (labels[row] == here) & ((uint8_t)(bins[row] - lowest) > span) ? right : labels[row];
    }
}

/* A block of rows through the trees of one output. A margin is loaded and stored once for a group of trees. */
static void sweep_trees(const prediction *job, int64_t tree, const uint8_t *rows, int n_rows, double *restrict margins) {
    const sp_plan *plan = job->plan;
    _Alignas(VECTOR_ROWS) uint8_t labels[GROUP][BLOCK_ROWS];
    const double *leaves[GROUP];
    while (tree < job->last) {
        int size = 0;
        for (; size < GROUP && tree < job->last && count_splits(plan, tree) <= MAX_LABEL; tree += plan->n_outputs) {
            sweep(job, tree, rows, (n_rows + VECTOR_ROWS - 1) / VECTOR_ROWS, labels[size]);
            leaves[size++] = leaves_of(plan, tree);
        }
        if (size == GROUP)
            for (int row = 0; row < n_rows; row++)
                for (int k = 0; k < GROUP; k++) margins[row] += leaves[k][labels[k][row]];
        else
            for (int k = 0; k < size; k++)
                for (int row = 0; row < n_rows; row++) margins[row] += leaves[k][labels[k][row]];
        if (size == 0) {
            walk_rows(job, tree, rows, n_rows, margins);
            tree += plan->n_outputs;
        }
    }
}

#ifdef SP_AVX512
static void sweep_trees_wide(const prediction *job, int64_t tree, const uint8_t *rows, int n_rows, double *margins) {
    _Alignas(VECTOR_ROWS) double block[BLOCK_ROWS] = {0};
    memcpy(block, margins, (size_t)n_rows * sizeof(double));
    for (; tree < job->last; tree += job->plan->n_outputs)
        if (count_splits(job->plan, tree) <= MAX_LABEL)
            sp_sweep_wide(job->plan, tree, rows, job->stride, block);
        else
            walk_rows(job, tree, rows, n_rows, block);
    memcpy(margins, block, (size_t)n_rows * sizeof(double));
}
#endif

static void predict_block(void *context, int64_t block, int thread) {
    const prediction *job = context;
    const int64_t first_row = block * BLOCK_ROWS, n_outputs = job->plan->n_outputs;
    const int n_rows = (int)smaller(job->n_rows - first_row, BLOCK_ROWS);
    /* A sweep reads whole vectors, which may pass the last row but not the stride. */
    const int n_swept = n_rows <= FEW_ROWS ? 0 : (int)smaller(n_rows, (job->stride - first_row) / VECTOR_ROWS * VECTOR_ROWS);
    const uint8_t *rows = job->binned + first_row;
    for (int64_t tree = job->first; tree < smaller(job->last, job->first + n_outputs); tree++) {
        double *margins = job->margins + tree % n_outputs * job->margin_stride + first_row;
#ifdef SP_AVX512
        if (n_rows > BLOCK_ROWS / 4 && first_row + BLOCK_ROWS <= job->stride && SP_HAS_AVX512) {
            sweep_trees_wide(job, tree, rows, n_rows, margins);
            continue;
        }
#endif
        if (n_swept) sweep_trees(job, tree, rows, n_swept, margins);
        for (int row = n_swept; row < n_rows; row++) margins[row] = walk_trees(job, tree, rows + row, margins[row]);
    }
}

void sp_add_trees(sp_pool *pool, const sp_plan *plan, int64_t first, int64_t last, const uint8_t *binned,
                  int64_t stride, int64_t n_rows, double *margins, int64_t margin_stride) {
    prediction job = {plan, first, last, binned, stride, n_rows, margins, margin_stride};
    sp_pool_run(pool, predict_block, &job, (n_rows + BLOCK_ROWS - 1) / BLOCK_ROWS);
}
