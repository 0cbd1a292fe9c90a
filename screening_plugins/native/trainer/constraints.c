#include "trainer/constraints.h"

#include <math.h>

void sp_start_groups(grower *tree) {
    memset(tree->live_groups, 0xFF, (size_t)tree->job->constraints.n_words * sizeof *tree->live_groups);
}

void sp_narrow_groups(grower *tree, int32_t parent) {
    const sp_constraints *constraints = &tree->job->constraints;
    const int64_t n_words = constraints->n_words, feature = tree->nodes[parent].best.feature;
    uint64_t *live = tree->live_groups;
    for (int64_t word = 0; word < n_words; word++)
        live[tree->left[parent] * n_words + word] = live[tree->right[parent] * n_words + word] =
            live[parent * n_words + word] & constraints->groups[feature * n_words + word];
}

void sp_clamp_outputs(grower *tree) {
    const int8_t *directions = tree->job->constraints.directions;
    if (!directions) return;
    double *output = tree->outputs, *lowest = tree->scratch, *highest = tree->scratch + tree->n_nodes;
    lowest[0] = -INFINITY, highest[0] = INFINITY;
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        const int32_t left = tree->left[node], right = tree->right[node];
        if (left == LEAF) continue;
        lowest[left] = lowest[right] = lowest[node], highest[left] = highest[right] = highest[node];
        const int direction = directions[tree->nodes[node].best.feature];
        if (direction) {
            const int32_t lower = direction > 0 ? left : right, upper = direction > 0 ? right : left;
            const double low = clip(output[lower], lowest[node], highest[node]);
            const double high = clip(output[upper], lowest[node], highest[node]);
            highest[lower] = lowest[upper] = low <= high ? (low + high) / 2 : clip(output[node], high, low);
        }
        for (int32_t child = left; child <= right; child++)
            output[child] = clip(output[child], lowest[child], highest[child]);
    }
}
