/* One round's verdicts, on trees as a host records them. */
#include <math.h>

#include "hosts/api.h"

/* Shrinking and refitting can break a monotone constraint. As in the hosts, the midpoint of a constrained
 * split's children bounds everything below each of them. */
static void clamp_monotone(const sp_proposal *tree, const int8_t *directions, double *lowest, double *highest,
                           double *output) {
    lowest[0] = -INFINITY;
    highest[0] = INFINITY;
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        if (tree->left[node] < 0) continue;
        int32_t low = tree->left[node], high = tree->right[node];
        if (directions[node] < 0) low = tree->right[node], high = tree->left[node];
        lowest[low] = lowest[high] = lowest[node];
        highest[low] = highest[high] = highest[node];
        double first = fmin(fmax(output[low], lowest[node]), highest[node]);
        double second = fmin(fmax(output[high], lowest[node]), highest[node]);
        if (directions[node]) {
            double middle = highest[low] = lowest[high] = (first + second) / 2;
            first = fmin(first, middle);
            second = fmax(second, middle);
        }
        output[low] = first;
        output[high] = second;
    }
}

void sp_host_screen(const sp_rule *rule, const sp_host_forest *forest, double *sums, double learning_rate,
                    const double *penalties, const int8_t *directions, double *scratch, uint8_t *keep, double *step) {
    /* Parallel trees divide an output's step among them. */
    double share = (double)forest->n_outputs / forest->n_trees;
    double rate = learning_rate > 0 ? learning_rate * share : 1;
    for (int tree = 0; tree < forest->n_trees; tree++) {
        int32_t root = forest->starts[tree], n_nodes = forest->starts[tree + 1] - root;
        const double *grown = forest->step + root;
        double *value = scratch, *rho = value + n_nodes, *output = step + root;
        double *own_sums = sums + (int64_t)root * SP_N_SUMS;
        sp_proposal proposal = {n_nodes, forest->left + root, forest->right + root, forest->gain + root, value,
                                own_sums};

        for (int32_t node = 0; node < n_nodes; node++) value[node] = grown[node] / rate;
        if (rule->kind != SP_LITERAL) sp_sum_up(n_nodes, proposal.left, proposal.right, own_sums);
        /* The refit divides by the hessian of all rows, and only it reads those outside the bag. */
        for (int32_t node = 0; penalties && node < n_nodes; node++)
            own_sums[node * SP_N_SUMS + SP_OOB_HESSIAN] += penalties[root + node];
        sp_screen(rule, &proposal, learning_rate, &(sp_verdict){keep + root, output, rho}, rho + n_nodes);
        /* A node that the rule leaves alone keeps the host's very bits. */
        for (int32_t node = 0; node < n_nodes; node++)
            output[node] = output[node] == value[node] * learning_rate ? grown[node] : output[node] * share;
        if (directions) clamp_monotone(&proposal, directions + root, value, rho, output);
    }
}
