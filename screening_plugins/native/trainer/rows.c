#include "trainer/rows.h"

#include "common/vector.h"
#include "trainer/partition.h"
#include "trainer/peers.h"

enum { N_TOTALS = sizeof(totals) / sizeof(int64_t) };
static const int64_t LOW_SQUARE = (1 << SQUARE_BITS) - 1;

static void add_totals(totals *to, const totals *from) {
    to->count += from->count, to->gradient += from->gradient, to->hessian += from->hessian;
    to->high_squares += from->high_squares, to->low_squares += from->low_squares;
    to->oob_gradient += from->oob_gradient, to->oob_hessian += from->oob_hessian;
}

/* Gathers a node's totals in its first stripe's span. */
static void add_stripes(const grower *tree, int32_t node) {
    for (int32_t stripe = 1; stripe < tree->data->n_stripes; stripe++)
        add_totals(&span_of(tree, node, 0)->sums, &span_of(tree, node, stripe)->sums);
}

static void write_sums(const grower *tree, int32_t node, double *sums) {
    const totals *whole = &span_of(tree, node, 0)->sums;
    const double unit = tree->gradient_unit;
    sums[SP_COUNT] = (double)whole->count;
    sums[SP_GRADIENT] = (double)whole->gradient * unit;
    sums[SP_HESSIAN] = (double)whole->hessian * tree->hessian_unit;
    sums[SP_SQUARES] = ((double)whole->high_squares * (1 << SQUARE_BITS) + (double)whole->low_squares) * (unit * unit);
    sums[SP_OOB_GRADIENT] = (double)whole->oob_gradient * unit;
    sums[SP_OOB_HESSIAN] = (double)whole->oob_hessian * tree->hessian_unit;
}

SP_VECTORIZED static void round_rows(const grower *tree, int64_t n_rows, const double *restrict gradients,
                                     const double *restrict hessians, rounded *restrict out) {
    const double gradient_zero = WHOLE_NUMBERS * tree->gradient_unit, hessian_zero = WHOLE_NUMBERS * tree->hessian_unit;
    for (int64_t i = 0; i < n_rows; i++) {
        out[i].gradient = (int32_t)bits_of(gradients[i] + gradient_zero);
        out[i].hessian = (int32_t)bits_of((hessians[i] > 0 ? hessians[i] : 0) + hessian_zero);
    }
}

SP_VECTORIZED static totals sum_bag(int64_t n_rows, const rounded *derivatives, const uint8_t *in_bag) {
    int64_t gradients = 0, hessians = 0, high = 0, low = 0;
    for (int64_t i = 0; i < n_rows; i++) {
        const int32_t gradient = derivatives[i].gradient & -in_bag[i];
        const uint32_t size = (uint32_t)(gradient < 0 ? -gradient : gradient);
        const uint64_t square = (uint64_t)size * size;
        gradients += gradient, hessians += derivatives[i].hessian & -in_bag[i];
        high += (int64_t)(square >> SQUARE_BITS), low += (int64_t)square & LOW_SQUARE;
    }
    return (totals){0, gradients, hessians, high, low};
}

static void start_stripe(void *context, int64_t stripe, int thread) {
    const grower *tree = context;
    const training_rows *data = tree->data;
    const int32_t begin = stripe_begin(data, stripe), end = stripe_begin(data, stripe + 1),
                  n_bag = data->bag_sizes[stripe];
    const int64_t first = (int64_t)tree->output * tree->job->n_rows + begin;
    round_rows(tree, end - begin, tree->job->gradients + first, tree->job->hessians + first, tree->derivatives + begin);
    memcpy(tree->rows + begin, data->bag_rows + begin, (size_t)(end - begin) * sizeof *tree->rows);
    span *root = span_of(tree, 0, stripe);
    *root = (span){{begin, begin + n_bag},
                   {begin + n_bag, end},
                   sum_bag(end - begin, tree->derivatives + begin, data->in_bag + begin)};
    root->sums.count = n_bag;
}

void sp_round_derivatives(grower *tree) {
    sp_pool_run(tree->pool, start_stripe, tree, tree->data->n_stripes);
    add_stripes(tree, 0);
    sp_combine(tree->data, &span_of(tree, 0, 0)->sums, N_TOTALS, SP_ADD_INTEGERS);
    write_sums(tree, 0, tree->root);
}

static void partition_stripe(void *context, int64_t stripe, int thread) {
    const grower *tree = context;
    for (int32_t node = tree->level_begin; node < tree->n_nodes; node++) {
        if (tree->left[node] == LEAF) continue;
        const split *by = &tree->nodes[node].best;
        const sp_test test = {column_of(tree->job->rows, by->feature), by->split_bin ? NULL : by->set, by->split_bin,
                              by->missing_left};
        const span *whole = span_of(tree, node, stripe);
        span *left = span_of(tree, tree->left[node], stripe), *right = span_of(tree, tree->right[node], stripe);
        for (int part = IN_BAG; part <= OUT_OF_BAG; part++) {
            const int32_t begin = whole->begin[part], end = whole->end[part];
            const int32_t n_left =
                sp_partition(&test, tree->rows + begin, end - begin, tree->workspaces[thread].spare_rows);
            left->begin[part] = begin, left->end[part] = right->begin[part] = begin + n_left, right->end[part] = end;
        }
    }
}

void sp_partition_level(grower *tree, int32_t children_end) {
    sp_pool_run(tree->pool, partition_stripe, tree, tree->data->n_stripes);
    tree_node *children = tree->nodes + tree->n_nodes;
    const int32_t n_children = children_end - tree->n_nodes;
    if (!tree->settings->oblivious) {
        for (int32_t i = 0; i < n_children; i++) children[i].n_rows = (int32_t)count_of(children[i].total);
        return;
    }
    int64_t *counts = sp_message(tree, (size_t)n_children * sizeof *counts);
    if (!counts) return;
    for (int32_t i = 0; i < n_children; i++) counts[i] = count_own_rows(tree, tree->n_nodes + i);
    sp_combine(tree->data, counts, n_children, SP_ADD_INTEGERS);
    for (int32_t i = 0; i < n_children; i++) children[i].n_rows = (int32_t)counts[i];
}

static totals sum_span(const span *part, const int32_t *rows, const rounded *derivatives) {
    totals sums = {.count = part->end[IN_BAG] - part->begin[IN_BAG]};
    uint64_t squares = 0; /* may wrap round, which still leaves the low halves' sum */
    for (int64_t i = part->begin[IN_BAG]; i < part->end[IN_BAG]; i++) {
        const int64_t gradient = derivatives[rows[i]].gradient;
        sums.gradient += gradient, sums.hessian += derivatives[rows[i]].hessian;
        squares += (uint64_t)(gradient * gradient), sums.high_squares += gradient * gradient >> SQUARE_BITS;
    }
    sums.low_squares = (int64_t)(squares - ((uint64_t)sums.high_squares << SQUARE_BITS));
    for (int64_t i = part->begin[OUT_OF_BAG]; i < part->end[OUT_OF_BAG]; i++)
        sums.oob_gradient += derivatives[rows[i]].gradient, sums.oob_hessian += derivatives[rows[i]].hessian;
    return sums;
}

static void sum_stripe(void *context, int64_t stripe, int thread) {
    const grower *tree = context;
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        span *part = span_of(tree, node, stripe);
        if (tree->left[node] == LEAF) part->sums = sum_span(part, tree->rows, tree->derivatives);
    }
}

/* The sums are added as integers, so that the squares round only once. */
void sp_sum_nodes(grower *tree) {
    sp_pool_run(tree->pool, sum_stripe, tree, tree->data->n_stripes);
    totals *leaves = sp_message(tree, (size_t)tree->n_nodes * sizeof *leaves), *end = leaves;
    if (!leaves) return;
    for (int32_t node = 0; node < tree->n_nodes; node++)
        if (tree->left[node] == LEAF) add_stripes(tree, node), *end++ = span_of(tree, node, 0)->sums;
    sp_combine(tree->data, leaves, (end - leaves) * N_TOTALS, SP_ADD_INTEGERS);
    for (int32_t node = tree->n_nodes; node--;) {
        if (tree->left[node] == LEAF) {
            span_of(tree, node, 0)->sums = *--end;
        } else {
            span_of(tree, node, 0)->sums = span_of(tree, tree->left[node], 0)->sums;
            add_totals(&span_of(tree, node, 0)->sums, &span_of(tree, tree->right[node], 0)->sums);
        }
        write_sums(tree, node, tree->sums + (int64_t)node * SP_N_SUMS);
    }
}

static void update_stripe(void *context, int64_t stripe, int thread) {
    const grower *tree = context;
    double *margins = tree->job->rows->margins + (int64_t)tree->output * tree->job->n_rows;
    for (int32_t node = 0; node < tree->n_nodes; node++) {
        if (tree->left[node] != LEAF) continue;
        const span *leaf = span_of(tree, node, stripe);
        const double output = tree->outputs[node];
        for (int part = IN_BAG; part <= OUT_OF_BAG; part++)
            for (int64_t i = leaf->begin[part]; i < leaf->end[part]; i++) margins[tree->rows[i]] += output;
    }
}

/* Leaves below a removed split carry its output, so the grown tree's rows need no regrouping. */
void sp_update_margins(grower *tree) { sp_pool_run(tree->pool, update_stripe, tree, tree->data->n_stripes); }
