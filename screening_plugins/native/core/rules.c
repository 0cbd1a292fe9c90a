/* The copy of screening/_rules.py. */
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "core/api.h"

enum { LEAF = -1 };
static const double PRIOR_ROWS = 5, ROUNDING = 1e-12;

typedef struct {
    double gain, size;
} terms;

static const double *sums_of(const sp_proposal *tree, int32_t node) { return tree->sums + (int64_t)node * SP_N_SUMS; }

static double dispersion(const double *root) { return root[SP_HESSIAN] > 0 ? root[SP_SQUARES] / root[SP_HESSIAN] : 0; }

static double scatter(const double *sums) {
    return sums[SP_SQUARES] - sums[SP_GRADIENT] * sums[SP_GRADIENT] / fmax(sums[SP_COUNT], 1);
}

static terms standardized_terms(double lam, const double *node, const double *left, const double *right) {
    const double count = node[SP_COUNT], mean = node[SP_GRADIENT] / count, mean_square = node[SP_SQUARES] / count;
    const double variance = mean_square - mean * mean, mean_hessian = node[SP_HESSIAN] / count;
    const double centred = left[SP_GRADIENT] - left[SP_COUNT] * mean;
    const double left_weight = left[SP_HESSIAN] / mean_hessian + lam;
    const double right_weight = right[SP_HESSIAN] / mean_hessian + lam;
    const bool usable = variance > ROUNDING * mean_square && left_weight > 0 && right_weight > 0;
    return (terms){usable ? centred * centred / variance * (1 / left_weight + 1 / right_weight) : 0, count};
}

static double step_variance(const double *side, const double *node) {
    const double prior_scatter = PRIOR_ROWS * scatter(node) / node[SP_COUNT];
    const double prior_hessian = PRIOR_ROWS * node[SP_HESSIAN] / node[SP_COUNT];
    return (scatter(side) + prior_scatter) / (side[SP_HESSIAN] + prior_hessian) / side[SP_HESSIAN];
}

static terms welch_terms(const double *node, const double *left, const double *right) {
    if (!(left[SP_HESSIAN] > 0 && right[SP_HESSIAN] > 0 && scatter(node) > ROUNDING * node[SP_SQUARES]))
        return (terms){0, 0};
    const double difference = left[SP_GRADIENT] / left[SP_HESSIAN] - right[SP_GRADIENT] / right[SP_HESSIAN];
    return (terms){difference * difference / (step_variance(left, node) + step_variance(right, node)), 1};
}

static terms score_terms(const sp_rule *rule, double gain, const double *node, const double *left,
                         const double *right) {
    if (rule->kind == SP_LITERAL) return (terms){gain, node[SP_HESSIAN]};
    return rule->kind == SP_WELCH ? welch_terms(node, left, right) : standardized_terms(rule->lam, node, left, right);
}

static double normalize(const sp_rule *rule, terms split) {
    if (rule->kind != SP_WELCH) return split.gain / fmax(split.size, 1);
    return rule->log_candidates > 0 ? (split.gain - fmax(split.size - 1, 0)) / rule->log_candidates : 0;
}

double sp_root_score(const sp_rule *rule, double gain, const double *root, const double *left, const double *right) {
    if (rule->kind != SP_WELCH) return normalize(rule, score_terms(rule, gain, root, left, right));
    return normalize(rule, (terms){dispersion(root) > 0 ? gain / dispersion(root) : 0, 1});
}

/* Splits of one group are judged together: a group is an oblivious level, or else a single node. */
static void find_scores(const sp_rule *rule, const sp_proposal *tree, double *score, double *scratch) {
    const int64_t n = tree->n_nodes;
    double *group = scratch, *gain = scratch + n, *size = scratch + 2 * n;
    memset(scratch, 0, 3 * (size_t)n * sizeof *scratch);
    for (int32_t node = 0; node < n; node++) {
        const int32_t left = tree->left[node], right = tree->right[node], own = (int32_t)group[node];
        if (left == LEAF) continue;
        group[left] = rule->oblivious ? own + 1 : left;
        group[right] = rule->oblivious ? own + 1 : right;
        const terms split =
            score_terms(rule, tree->gain[node], sums_of(tree, node), sums_of(tree, left), sums_of(tree, right));
        gain[own] += split.gain;
        size[own] += split.size;
    }
    for (int32_t node = 0; node < n; node++) {
        const int32_t own = (int32_t)group[node];
        score[node] = tree->left[node] == LEAF ? 0 : normalize(rule, (terms){gain[own], size[own]});
    }
}

static void keep_top_down(const sp_proposal *tree, uint8_t *keep) {
    for (int32_t node = 0; node < tree->n_nodes; node++)
        if (tree->left[node] != LEAF && !keep[node]) keep[tree->left[node]] = keep[tree->right[node]] = false;
}

static void keep_ancestors(const sp_proposal *tree, uint8_t *keep) {
    for (int32_t node = tree->n_nodes; node--;)
        if (tree->left[node] != LEAF) keep[node] |= keep[tree->left[node]] | keep[tree->right[node]];
}

static double clamp(double value, double limit) { return value > limit ? limit : value < -limit ? -limit : value; }

static double node_value(const sp_rule *rule, const sp_proposal *tree, int32_t node) {
    const double *sums = sums_of(tree, node), weight = sums[SP_HESSIAN] + sums[SP_OOB_HESSIAN] + rule->lam;
    const bool refit = rule->refit && sums[SP_HESSIAN] > 0 && weight > 0;
    return refit ? -(sums[SP_GRADIENT] + sums[SP_OOB_GRADIENT]) / weight : tree->value[node];
}

static void find_outputs(const sp_rule *rule, const sp_proposal *tree, double learning_rate, const sp_verdict *verdict,
                         double *value) {
    const double longest = learning_rate > 0 ? rule->max_step / learning_rate : INFINITY;
    double *output = verdict->output;
    for (int32_t node = 0; node < tree->n_nodes; node++) value[node] = clamp(node_value(rule, tree, node), longest);
    output[0] = value[0];
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        for (int side = 0; side < 2 && tree->left[node] != LEAF; side++) {
            const int32_t child = side ? tree->right[node] : tree->left[node];
            if (!verdict->keep[node])
                output[child] = output[node];
            else if (rule->hard)
                output[child] = value[child];
            else
                output[child] = output[node] + verdict->rho[node] * (value[child] - value[node]);
        }
        output[node] = clamp(output[node], longest) * learning_rate;
    }
}

void sp_screen(const sp_rule *rule, const sp_proposal *proposal, double learning_rate, const sp_verdict *verdict,
               double *scratch) {
    double *score = scratch, *spare = scratch + proposal->n_nodes;
    find_scores(rule, proposal, score, spare);
    for (int32_t node = 0; node < proposal->n_nodes; node++) {
        const double rise = expm1(-fmax(score[node] - rule->threshold, 0) / rule->width);
        verdict->keep[node] = score[node] > rule->threshold;
        verdict->rho[node] = rise * rise;
    }
    (rule->kind == SP_WELCH ? keep_ancestors : keep_top_down)(proposal, verdict->keep);
    find_outputs(rule, proposal, learning_rate, verdict, spare);
}

void sp_sum_up(int32_t n_nodes, const int32_t *left, const int32_t *right, double *sums) {
    for (int64_t node = n_nodes; node--;)
        for (int column = 0; column < SP_N_SUMS && left[node] != LEAF; column++)
            sums[node * SP_N_SUMS + column] =
                sums[(int64_t)left[node] * SP_N_SUMS + column] + sums[(int64_t)right[node] * SP_N_SUMS + column];
}
