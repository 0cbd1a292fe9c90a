/* Few rows: each goes through 64 trees at once, a byte for each, and meets every split of theirs with no branch.

   A lane holds the leftmost leaf below the node that the row has reached. Splits come top-down, so one lies on the
   row's path just if that leaf is its own first. Going right then skips the leaves to its left. */
#include <string.h>

#include "common/vector.h"
#include "predict/plan.h"

enum { LANES = 64, MAX_FEATURES = 256 };
enum { BRANCHING, OBLIVIOUS, WALKED }; /* a tree that lanes cannot hold is walked */

/* One split of each lane's tree. It sends left the bins `lowest` to `lowest + span`. */
typedef struct {
    uint8_t feature[LANES], lowest[LANES], span[LANES], first[LANES], skipped[LANES];
} lane_splits;

typedef struct {
    int32_t kind, n_nodes, tree;
} sort_key;

struct sp_lanes {
    const sp_plan *plan;
    int32_t n_features, n_trees, ends[WALKED + 1]; /* of each kind */
    tree_plan *trees;                              /* by kind, and then largest first, so that few lanes idle */
    int32_t *positions;                            /* of the plan's trees among those */
    lane_splits *splits;
};

static int kind_of(const sp_plan *plan, const tree_plan *tree) {
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        const bin_test test = plan->walk_nodes[tree->first_node + node].test;
        if (test.feature >= MAX_FEATURES || test.set >= THRESHOLD_SETS) return WALKED;
    }
    return tree->n_leaves > MAX_SWEPT_LEAVES ? WALKED : tree->oblivious ? OBLIVIOUS : BRANCHING;
}

static int compare_keys(const void *one, const void *other) {
    const sort_key *a = one, *b = other;
    return a->kind != b->kind ? a->kind - b->kind : b->n_nodes - a->n_nodes;
}

static int group_size(const sp_lanes *lanes, int32_t first) {
    return (int)smaller(lanes->ends[first >= lanes->ends[BRANCHING]] - first, LANES);
}

static void fill_group(const sp_plan *plan, const tree_plan *trees, int n_lanes, lane_splits *splits) {
    memset(splits, 255, (size_t)trees->n_nodes * sizeof *splits); /* with that span, a lane never goes right */
    for (int lane = 0; lane < n_lanes; lane++)
        for (int32_t k = 0; k < trees[lane].n_nodes; k++) {
            const bin_test test = plan->walk_nodes[trees[lane].first_node + k].test;
            const sweep_node node = plan->sweep_nodes[trees[lane].first_node + k];
            splits[k].feature[lane] = (uint8_t)test.feature;
            splits[k].lowest[lane] = lowest_bin(test), splits[k].span[lane] = bin_span(test);
            splits[k].first[lane] = node.first;
            splits[k].skipped[lane] =
                (uint8_t)(trees->oblivious ? trees[lane].n_leaves >> (k + 1) : node.middle - node.first);
        }
}

static bool sort_trees(sp_lanes *lanes) {
    const sp_plan *plan = lanes->plan;
    sort_key *keys = calloc((size_t)lanes->n_trees + 1, sizeof *keys);
    if (!keys) return false;
    for (int32_t tree = 0; tree < lanes->n_trees; tree++) {
        keys[tree] = (sort_key){kind_of(plan, plan->trees + tree), plan->trees[tree].n_nodes, tree};
        for (int kind = keys[tree].kind; kind <= WALKED; kind++) lanes->ends[kind]++;
    }
    qsort(keys, (size_t)lanes->n_trees, sizeof *keys, compare_keys);
    for (int32_t k = 0; k < lanes->n_trees; k++)
        lanes->trees[k] = plan->trees[keys[k].tree], lanes->positions[keys[k].tree] = k;
    free(keys);
    return true;
}

static bool fill_groups(sp_lanes *lanes) {
    size_t n_steps = 1;
    for (int32_t first = 0; first < lanes->ends[OBLIVIOUS]; first += group_size(lanes, first))
        n_steps += (size_t)lanes->trees[first].n_nodes;
    lane_splits *splits = lanes->splits = sp_aligned_alloc(LANES, n_steps * sizeof *splits);
    for (int32_t first = 0; splits && first < lanes->ends[OBLIVIOUS]; first += group_size(lanes, first)) {
        fill_group(lanes->plan, lanes->trees + first, group_size(lanes, first), splits);
        splits += lanes->trees[first].n_nodes;
    }
    return splits;
}

sp_lanes *sp_lanes_create(const sp_plan *plan, int32_t n_features) {
    const size_t n_trees = (size_t)(plan->n_rounds * plan->n_outputs);
    sp_lanes *lanes = malloc(sizeof *lanes);
    if (!lanes) return NULL;
    *lanes = (sp_lanes){plan, n_features, (int32_t)n_trees, .trees = calloc(n_trees + 1, sizeof(tree_plan)),
                        .positions = calloc(n_trees + 1, sizeof(int32_t))};
    if (lanes->trees && lanes->positions && sort_trees(lanes) && fill_groups(lanes)) return lanes;
    sp_lanes_destroy(lanes);
    return NULL;
}

void sp_lanes_destroy(sp_lanes *lanes) {
    free(lanes->trees);
    free(lanes->positions);
    sp_aligned_free(lanes->splits);
    free(lanes);
}

#ifdef SP_VBMI
#include <immintrin.h>

SP_VBMI static void descend_vbmi(const lane_splits *splits, const tree_plan *largest, const uint8_t *bins,
                                 uint8_t *leaves) {
    __m512i leaf = _mm512_setzero_si512(), row[4];
    const __mmask64 all = largest->oblivious ? ~(__mmask64)0 : 0;
    for (int part = 0; part < 4; part++) row[part] = _mm512_loadu_si512(bins + part * LANES);
    for (const lane_splits *end = splits + largest->n_nodes; splits < end; splits++) {
        const __m512i feature = _mm512_load_si512(splits->feature);
        const __m512i bin =
            _mm512_mask_blend_epi8(_mm512_movepi8_mask(feature), _mm512_permutex2var_epi8(row[0], feature, row[1]),
                                   _mm512_permutex2var_epi8(row[2], feature, row[3]));
        const __mmask64 right = _mm512_cmpgt_epu8_mask(_mm512_sub_epi8(bin, _mm512_load_si512(splits->lowest)),
                                                       _mm512_load_si512(splits->span));
        const __mmask64 reached = _mm512_cmpeq_epi8_mask(leaf, _mm512_load_si512(splits->first)) | all;
        leaf = _mm512_mask_add_epi8(leaf, right & reached, leaf, _mm512_load_si512(splits->skipped));
    }
    _mm512_storeu_si512(leaves, leaf);
}
#endif

static void descend(const lane_splits *splits, const tree_plan *largest, const uint8_t *bins,
                    uint8_t *restrict leaves) {
#ifdef SP_VBMI
    if (SP_HAS_VBMI) {
        descend_vbmi(splits, largest, bins, leaves);
        return;
    }
#endif
    const uint8_t all = largest->oblivious;
    memset(leaves, 0, LANES);
    for (const lane_splits *end = splits + largest->n_nodes; splits < end; splits++) {
        uint8_t bin[LANES];
        SP_UNROLL(16)
        for (int lane = 0; lane < LANES; lane++) bin[lane] = bins[splits->feature[lane]];
        for (int lane = 0; lane < LANES; lane++) {
            const uint8_t right = (uint8_t)(bin[lane] - splits->lowest[lane]) > splits->span[lane];
            leaves[lane] += splits->skipped[lane] & -(right & ((leaves[lane] == splits->first[lane]) | all));
        }
    }
}

static void find_leaves(const sp_lanes *lanes, const uint8_t *row, int64_t stride, int32_t *restrict found) {
    uint8_t bins[MAX_FEATURES] = {0}, leaves[LANES];
    for (int64_t feature = 0; feature < smaller(lanes->n_features, MAX_FEATURES); feature++)
        bins[feature] = row[feature * stride];
    const lane_splits *splits = lanes->splits;
    int32_t first = 0;
    for (int n_lanes; first < lanes->ends[OBLIVIOUS]; first += n_lanes) {
        const tree_plan *trees = lanes->trees + first;
        n_lanes = group_size(lanes, first);
        descend(splits, trees, bins, leaves);
        for (int lane = 0; lane < n_lanes; lane++) found[first + lane] = trees[lane].first_leaf + leaves[lane];
        splits += trees->n_nodes;
    }
    sp_walk_trees(lanes->plan, lanes->trees + first, lanes->n_trees - first, row, stride, found + first);
}

int sp_add_by_lanes(const sp_lanes *lanes, const uint8_t *binned, int64_t n_rows, double *margins) {
    const sp_plan *plan = lanes->plan;
    int32_t *found = malloc(((size_t)lanes->n_trees + 1) * sizeof *found);
    if (!found) return 0;
    for (int64_t row = 0; row < n_rows; row++) {
        find_leaves(lanes, binned + row, n_rows, found);
        for (int64_t output = 0; output < plan->n_outputs; output++) {
            const int32_t *positions = lanes->positions + output * plan->n_rounds;
            double margin = margins[output * n_rows + row];
            for (int64_t round = 0; round < plan->n_rounds; round++) margin += plan->leaves[found[positions[round]]];
            margins[output * n_rows + row] = margin;
        }
    }
    free(found);
    return 1;
}
