#include "pruning/api.h"

static void share_equally(double *worth, int64_t size) {
    double total = 0;
    for (int64_t node = 0; node < size; node++) total += worth[node];
    for (int64_t node = 0; node < size; node++) worth[node] = total / (double)size;
}

void sp_subtree_worth(const sp_trees *trees, int64_t n_trees, const double *hessians, int oblivious, double *worth) {
    for (int64_t tree = 0; tree < n_trees; tree++) {
        const int64_t root = trees->offsets[tree];
        for (int64_t node = trees->offsets[tree + 1] - 1; node >= root; node--) {
            worth[node] = 0;
            if (trees->left[node] < 0) continue;
            for (int side = 0; side < 2; side++) {
                const int64_t child = root + trees->left[node] + side;
                const double step = trees->value[child] - trees->value[node];
                worth[node] += worth[child] + hessians[child] * (step * step);
            }
            const int64_t place = node - root + 1; /* a power of two begins a level of so many nodes */
            if (oblivious && !(place & (place - 1))) share_equally(worth + node, place);
        }
    }
}
