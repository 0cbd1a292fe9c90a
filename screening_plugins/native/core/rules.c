/* The copy of core/_rules.py. */
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "core/api.h"

enum { LEAF = -1 };
enum { ROUNDS = SP_FINISHED + 1, QUIET_ROUNDS, POSITION, MOMENTUM = POSITION + 2, VARIANCE = MOMENTUM + 2 };
enum { MASS, LIVE, SLOPE };

static const double STEP_SIZE = 0.05, MOMENTUM_DECAY = 0.9, VARIANCE_DECAY = 0.99;
static const double LOWEST[] = {-3, -4}, HIGHEST[] = {5, 4};
static const double QUIET_MASS = 0.05, PATIENCE = 3;

typedef struct {
    double gain, size;
} terms;

static const double *sums_of(const sp_proposal *tree, int32_t node) { return tree->sums + (int64_t)node * SP_N_SUMS; }

static double dispersion(const double *root) { return root[SP_HESSIAN] > 0 ? root[SP_SQUARES] / root[SP_HESSIAN] : 0; }

static terms score_terms(const sp_rule *rule, double gain, const double *node, const double *left,
                         const double *right) {
    if (rule->kind == SP_LITERAL) return (terms){gain, node[SP_HESSIAN]};
    if (rule->kind == SP_LEARNED) return (terms){gain, left[SP_COUNT] > 0 && right[SP_COUNT] > 0};
    const double count = node[SP_COUNT], mean = node[SP_GRADIENT] / count, mean_square = node[SP_SQUARES] / count;
    const double variance = mean_square - mean * mean, mean_hessian = node[SP_HESSIAN] / count;
    const double centred = left[SP_GRADIENT] - left[SP_COUNT] * mean;
    const double left_weight = left[SP_HESSIAN] / mean_hessian + rule->lam;
    const double right_weight = right[SP_HESSIAN] / mean_hessian + rule->lam;
    const bool usable = variance > 1e-12 * mean_square && left_weight > 0 && right_weight > 0;
    return (terms){usable ? centred * centred / variance * (1 / left_weight + 1 / right_weight) : 0, count};
}

static double normalize(const sp_rule *rule, terms split, const double *root) {
    if (rule->kind != SP_LEARNED) return split.gain / fmax(split.size, 1);
    if (!(dispersion(root) * rule->log_candidates > 0)) return 0;
    return (split.gain / dispersion(root) - fmax(split.size - 1, 0)) / rule->log_candidates;
}

double sp_root_score(const sp_rule *rule, double gain, const double *root, const double *left,
                     const double *right) {
    return normalize(rule, score_terms(rule, gain, root, left, right), root);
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
        score[node] = tree->left[node] == LEAF ? 0 : normalize(rule, (terms){gain[own], size[own]}, tree->sums);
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

static void find_outputs(const sp_rule *rule, const sp_proposal *tree, double learning_rate,
                         const sp_verdict *verdict) {
    double *output = verdict->output;
    output[0] = tree->value[0];
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        for (int side = 0; side < 2 && tree->left[node] != LEAF; side++) {
            const int32_t child = side ? tree->right[node] : tree->left[node];
            if (!verdict->keep[node])
                output[child] = output[node];
            else if (rule->hard)
                output[child] = tree->value[child];
            else
                output[child] = output[node] + verdict->rho[node] * (tree->value[child] - tree->value[node]);
        }
        output[node] *= learning_rate;
    }
}

static void gather_evidence(const sp_rule *rule, const sp_proposal *tree, const double *score,
                            const sp_verdict *verdict, double *after) {
    const double threshold = rule->state[SP_THRESHOLD], width = rule->state[SP_WIDTH], *value = tree->value;
    double *evidence = verdict->evidence;
    evidence[LIVE] = 1;
    for (int32_t node = tree->n_nodes; node--;) {
        const int32_t left = tree->left[node], right = tree->right[node];
        if (left == LEAF) {
            const double *sums = sums_of(tree, node);
            after[node] = sums[SP_HELD_GRADIENT] + sums[SP_HELD_HESSIAN] * verdict->output[node];
            continue;
        }
        after[node] = after[left] + after[right];
        const double by_rho =
            (value[left] - value[node]) * after[left] + (value[right] - value[node]) * after[right];
        const double decay = exp(-fmax(score[node] - threshold, 0) / width);
        const double by_score = by_rho / dispersion(tree->sums) * 2 * (1 - decay) * decay / width;
        evidence[MASS] += verdict->rho[node];
        evidence[SLOPE] -= by_score * score[node];
        evidence[SLOPE + 1] -= by_score * threshold;
    }
}

void sp_screen(const sp_rule *rule, const sp_proposal *proposal, double learning_rate, const sp_verdict *verdict,
               double *scratch) {
    const double threshold = rule->state[SP_THRESHOLD], width = rule->state[SP_WIDTH];
    double *score = scratch, *spare = scratch + proposal->n_nodes;
    find_scores(rule, proposal, score, spare);
    for (int32_t node = 0; node < proposal->n_nodes; node++) {
        const double rise = expm1(-fmax(score[node] - threshold, 0) / width);
        verdict->keep[node] = score[node] > threshold;
        verdict->rho[node] = rise * rise;
    }
    (rule->kind == SP_LEARNED ? keep_ancestors : keep_top_down)(proposal, verdict->keep);
    find_outputs(rule, proposal, learning_rate, verdict);
    memset(verdict->evidence, 0, SP_EVIDENCE_SIZE * sizeof *verdict->evidence);
    if (rule->kind == SP_LEARNED && dispersion(proposal->sums) * rule->log_candidates > 0)
        gather_evidence(rule, proposal, score, verdict, spare);
}

void sp_rule_step(const sp_rule *rule, const double *evidence) {
    if (rule->kind != SP_LEARNED) return;
    double *state = rule->state, *position = state + POSITION, *momentum = state + MOMENTUM;
    double *variance = state + VARIANCE;
    const double rounds = ++state[ROUNDS], *slope = evidence + SLOPE;
    for (int i = 0; i < 2; i++) {
        momentum[i] = MOMENTUM_DECAY * momentum[i] + (1 - MOMENTUM_DECAY) * slope[i];
        variance[i] = VARIANCE_DECAY * variance[i] + (1 - VARIANCE_DECAY) * slope[i] * slope[i];
        const double spread = sqrt(variance[i] / (1 - pow(VARIANCE_DECAY, rounds))) + 1e-8;
        const double move = STEP_SIZE * momentum[i] / (1 - pow(MOMENTUM_DECAY, rounds)) / spread;
        position[i] = fmin(fmax(position[i] - move, LOWEST[i]), HIGHEST[i]);
    }
    state[SP_WIDTH] = exp(position[0]);
    state[SP_THRESHOLD] = exp(position[0] + position[1]);
    state[QUIET_ROUNDS] = evidence[MASS] < QUIET_MASS ? state[QUIET_ROUNDS] + 1 : 0;
    state[SP_FINISHED] = state[QUIET_ROUNDS] >= PATIENCE || !evidence[LIVE];
}

void sp_sum_up(int32_t n_nodes, const int32_t *left, const int32_t *right, double *sums) {
    for (int64_t node = n_nodes; node--;)
        for (int column = 0; column < SP_N_SUMS && left[node] != LEAF; column++)
            sums[node * SP_N_SUMS + column] =
                sums[(int64_t)left[node] * SP_N_SUMS + column] + sums[(int64_t)right[node] * SP_N_SUMS + column];
}
