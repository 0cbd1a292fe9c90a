/* One round's verdicts, on trees as a host records them. */
#include "hosts/api.h"

void sp_host_screen(const sp_rule *rule, const sp_host_forest *forest, double *sums, double learning_rate,
                    double *scratch, uint8_t *keep, double *step) {
    /* Parallel trees divide an output's step among them. */
    double share = (double)forest->n_outputs / forest->n_trees;
    double rate = learning_rate > 0 ? learning_rate * share : 1;
    for (int tree = 0; tree < forest->n_trees; tree++) {
        int32_t root = forest->starts[tree], n_nodes = forest->starts[tree + 1] - root;
        const double *grown = forest->step + root;
        double *value = scratch, *rho = value + n_nodes, *output = step + root;
        double *own_sums = sums + (int64_t)root * SP_N_SUMS;
        sp_proposal proposal = {n_nodes, forest->left + root, forest->right + root, forest->gain + root, value, own_sums};

        for (int32_t node = 0; node < n_nodes; node++) value[node] = grown[node] / rate;
        if (rule->kind != SP_LITERAL) sp_sum_up(n_nodes, proposal.left, proposal.right, own_sums);
        sp_screen(rule, &proposal, learning_rate, &(sp_verdict){keep + root, output, rho}, rho + n_nodes);
        /* A node that the rule leaves alone keeps the host's very bits. */
        for (int32_t node = 0; node < n_nodes; node++)
            output[node] = output[node] == value[node] * learning_rate ? grown[node] : output[node] * share;
    }
}
