/* The copy of `Candidates` in boosting/engines/_numpy_splitting.py. They are listed in the order that settles ties.
 * An empty bin only repeats the candidate before it, and may be skipped. */
#include "trainer/candidates.h"

#include "common/vector.h"
#include "trainer/sampling.h"

enum { MIN_SKIPPING_BINS = 24, SKIPPING_ROWS_PER_BIN = 4 };

/* ---- Finding the cells that hold rows ---- */

#ifdef SP_AVX512
#include <immintrin.h>

SP_AVX512 static int find_cells_by_16(const cell *cells, int n_cells, int32_t min_count, uint8_t *found) {
    const __m512i counts_at = _mm512_setr_epi32(2, 6, 10, 14, 18, 22, 26, 30, 2, 6, 10, 14, 18, 22, 26, 30);
    __m512i places = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    int n_found = 0;
    for (int first = 0; first < n_cells; first += 16, cells += 16) {
        const __m512i low =
            _mm512_permutex2var_epi32(_mm512_loadu_si512(cells), counts_at, _mm512_loadu_si512(cells + 4));
        const __m512i high =
            _mm512_permutex2var_epi32(_mm512_loadu_si512(cells + 8), counts_at, _mm512_loadu_si512(cells + 12));
        const __m512i counts =
            _mm512_and_si512(_mm512_mask_blend_epi32(0xFF00, low, high), _mm512_set1_epi32(COUNT_MASK));
        unsigned enough = _mm512_cmpge_epi32_mask(counts, _mm512_set1_epi32(min_count));
        if (n_cells - first < 16) enough &= (1u << (n_cells - first)) - 1;
        _mm_storeu_si128((__m128i *)(found + n_found),
                         _mm512_cvtepi32_epi8(_mm512_mask_compress_epi32(places, enough, places)));
        n_found += sp_count_bits(enough);
        places = _mm512_add_epi32(places, _mm512_set1_epi32(16));
    }
    return n_found;
}
#endif

/* Lists those of at most 256 cells that have enough rows. It may read and write LIST_PADDING places too far. */
static int find_cells(cell_array cells, int n_cells, int32_t min_count, uint8_t *found) {
#ifdef SP_AVX512
    if (SP_HAS_AVX512 && !cells.planes[WIDE]) return find_cells_by_16(cells.planes[PACKED], n_cells, min_count, found);
#endif
    int n_found = 0;
    for (int i = 0; i < n_cells; i++) {
        found[n_found] = (uint8_t)i;
        n_found += count_of(cell_at(cells, i)) >= min_count;
    }
    return n_found;
}

/* ---- Runs ---- */

static candidate_run *add_run(candidate_list *list, candidate_run run, int size) {
    run.first = (uint16_t)list->size, run.size = (uint16_t)size;
    list->size += size;
    list->runs[list->n_runs] = run;
    return list->runs + list->n_runs++;
}

static SP_ALWAYS_INLINE void accumulate(candidate_list *list, const candidate_run *run, cell_array cells) {
    const uint8_t *bins = list->bins + run->first;
    const int64_t size = run->size;
    for (int plane = 0; plane < count_planes(cells); plane++) {
        const cell *from = cells.planes[plane];
        cell *left = list->left[plane] + run->first, running = {0, 0};
        if (run->has_bins) {
            SP_UNROLL(4)
            for (int64_t i = 0; i < size; i++) left[i] = running = sp_plus(running, from[bins[i]]);
        } else {
            SP_UNROLL(4)
            for (int64_t i = 0; i < size; i++) left[i] = running = sp_plus(running, from[i + 1]);
        }
    }
}

/* The same candidates, with the missing values on the left. */
static void repeat_with_missing(candidate_list *list, candidate_run run, full_cell missing, int n_planes) {
    run.direction = MISSING_LEFT;
    const int first = add_run(list, run, run.size)->first;
    memcpy(list->bins + first, list->bins + run.first, run.size);
    for (int plane = 0; plane < n_planes; plane++)
        for (int i = 0; i < run.size; i++)
            list->left[plane][first + i] = sp_plus(list->left[plane][run.first + i], missing.planes[plane]);
}

/* ---- Thresholds ---- */

/* The root skips nothing, as its candidates are counted. */
static bool skipping_pays(const grower *tree, int32_t node, const feature_layout *own) {
    const int64_t spread_rows = (int64_t)tree->nodes[node].n_rows * own->n_uncommon;
    return node && own->size >= MIN_SKIPPING_BINS &&
           spread_rows < (int64_t)SKIPPING_ROWS_PER_BIN * own->size * tree->job->n_rows;
}

/* The last threshold splits nothing unless some values are missing. */
static SP_ALWAYS_INLINE candidate_run *list_drawn_thresholds(const grower *tree, int32_t node, candidate_run start,
                                                             bool with_last, cell_array cells, candidate_list *list) {
    const feature_layout *own = layout_of(tree, start.feature);
    const int last = own->size - 1;
    uint8_t *bins = list->bins + list->size;
    int size = 0;
    for (int bin = first_threshold(tree, node, start.feature); bin < last; bin += own->stride)
        bins[size++] = (uint8_t)bin;
    if (with_last) bins[size++] = (uint8_t)last;
    for (int plane = 0; plane < count_planes(cells); plane++) {
        cell *left = list->left[plane] + list->size, running = {0, 0};
        for (int i = 0, done = 0; i < size; done = bins[i++])
            left[i] = running = sp_plus(running, sum_plane(cells.planes[plane] + done + 1, bins[i] - done));
    }
    start.has_bins = true;
    return add_run(list, start, size);
}

static SP_ALWAYS_INLINE void list_thresholds(const grower *tree, int32_t node, int32_t feature, cell_array cells,
                                             candidate_list *list) {
    const feature_layout *own = layout_of(tree, feature);
    const full_cell missing = cell_at(cells, 0);
    const candidate_run start = {feature, (int32_t)count_of(missing), .has_bins = skipping_pays(tree, node, own)};
    if (own->stride > 1) {
        const candidate_run *run = list_drawn_thresholds(tree, node, start, start.n_missing, cells, list);
        if (run->n_missing) repeat_with_missing(list, *run, missing, count_planes(cells));
        return;
    }
    int size = own->size - 1;
    if (start.has_bins) {
        uint8_t *bins = list->bins + list->size;
        size = find_cells(cells, own->size, 1, bins);
        if (start.n_missing) memmove(bins, bins + 1, (uint8_t)--size);
    }
    if (!size) return;
    candidate_run *run = add_run(list, start, size);
    accumulate(list, run, cells);
    if (run->n_missing) repeat_with_missing(list, *run, missing, count_planes(cells));
}

/* ---- Categories ---- */

static void list_single_levels(int32_t feature, int size, cell_array cells, candidate_list *list) {
    const int first = add_run(list, (candidate_run){feature, .direction = ONE_LEVEL}, size)->first;
    for (int plane = 0; plane < count_planes(cells); plane++)
        memcpy(list->left[plane] + first, cells.planes[plane], (size_t)size * sizeof(cell));
}

/* A stable sort by counting, for each key, those that come before it: quadratic, but it never branches. */
static SP_ALWAYS_INLINE void sort_levels(int n_levels, const double *means, const uint8_t *levels, uint8_t *sorted) {
    for (int i = 0; i < n_levels; i++) {
        int64_t rank = 0;
        for (int64_t j = 0; j < n_levels; j++) rank += (means[j] < means[i]) | ((means[j] == means[i]) & (j < i));
        sorted[rank] = levels[i];
    }
}

/* Writes the levels that have enough rows, in the order of their smoothed means, and returns their number. */
static SP_ALWAYS_INLINE int order_levels(const grower *tree, full_cell node, cell_array cells, int size,
                                         uint8_t *sorted) {
    const double smoothing = tree->settings->category_smoothing;
    const double pull = smoothing * (sum_of(tree, node).gradient / sum_of(tree, node).hessian);
    double means[N_BINS];
    uint8_t levels[N_BINS + LIST_PADDING];
    const int n_found = find_cells(cells, size, (int32_t)tree->settings->min_category_rows, levels);
    int n_levels = 0;
    for (int i = 0; i < n_found; i++) {
        const uint8_t bin = levels[n_levels] = levels[i];
        const sum level = sum_of(tree, cell_at(cells, bin));
        means[n_levels] = (level.gradient + pull) / (level.hessian + smoothing);
        n_levels += (bin > 0) & (level.hessian > 0);
    }
    sort_levels(n_levels, means, levels, sorted);
    return n_levels;
}

static SP_ALWAYS_INLINE void list_sorted_levels(const grower *tree, int32_t node, int32_t feature, cell_array cells,
                                                candidate_list *list) {
    const full_cell total = tree->nodes[node].total;
    const int n_levels = order_levels(tree, total, cells, layout_of(tree, feature)->size, list->bins + list->size);
    if (!n_levels) return;
    candidate_run *run = add_run(list, (candidate_run){feature, .has_bins = true}, n_levels);
    accumulate(list, run, cells);
    const full_cell pool = without(total, cell_at(left_sums(list, cells), list->size - 1));
    run->n_missing = (int32_t)count_of(pool);
    if (run->n_missing) repeat_with_missing(list, *run, pool, count_planes(cells));
    const double penalty = tree->settings->category_penalty * tree->dispersion * (double)larger(n_levels - 2, 0);
    for (int i = run->first; i < list->size; i++) list->penalties[i] = penalty;
}

/* ---- Features ---- */

SP_VECTORIZED static void list_feature(const grower *tree, int32_t node, int32_t feature, cell_array cells,
                                       candidate_list *list) {
    const feature_layout *own = layout_of(tree, feature);
    const int64_t n_uncommon = tree->nodes[node].n_rows - count_of(cell_at(cells, own->commonest));
    if (n_uncommon < tree->settings->min_samples_leaf) return;
    if (!own->categorical)
        list_thresholds(tree, node, feature, cells, list);
    else if (tree->settings->oblivious || own->size - 1 <= tree->settings->max_onehot)
        list_single_levels(feature, own->size, cells, list);
    else
        list_sorted_levels(tree, node, feature, cells, list);
}

void sp_list_feature(const grower *tree, int32_t node, int32_t feature, cell_array cells, candidate_list *list) {
    list_feature(tree, node, feature, cells, list);
}

void sp_list_flags(const grower *tree, int32_t node, const tile *part, int32_t first, cell_array cells,
                   candidate_list *list) {
    const tree_node *own = tree->nodes + node;
    const int32_t *features = part->features + first;
    uint8_t found[N_BINS + LIST_PADDING];
    cells = cells_from(cells, first);
    const int n_found = find_cells(cells, (int)smaller(part->n_features - first, N_BINS),
                                   (int32_t)tree->settings->min_samples_leaf, found);
    int n_tried = 0;
    for (int i = 0; i < n_found; i++) {
        const uint8_t place = found[n_tried] = found[i];
        n_tried += tries(tree, node, features[place]) & (first_threshold(tree, node, features[place]) == 1);
    }
    for (int i = 0; i < n_tried; i++) {
        const int32_t feature = features[found[i]];
        const int at = add_run(list, (candidate_run){feature}, 1)->first;
        const bool rare_goes_left = layout_of(tree, feature)->commonest == 2;
        for (int plane = 0; plane < count_planes(cells); plane++) {
            const cell rare = cells.planes[plane][found[i]];
            list->left[plane][at] = rare_goes_left ? rare : sp_minus(own->total.planes[plane], rare);
        }
    }
}

SP_VECTORIZED static void list_for_level(const grower *tree, int32_t feature, cell_array cells, candidate_list *list) {
    const feature_layout *own = layout_of(tree, feature);
    list->size = list->n_runs = 0;
    if (own->categorical)
        list_single_levels(feature, own->size, cells, list);
    else if (own->stride > 1)
        list_drawn_thresholds(tree, tree->level_begin, (candidate_run){feature}, own->has_missing, cells, list);
    else
        accumulate(list, add_run(list, (candidate_run){feature}, own->size - 1), cells);
}

void sp_list_for_level(const grower *tree, int32_t feature, cell_array cells, candidate_list *list) {
    list_for_level(tree, feature, cells, list);
}
