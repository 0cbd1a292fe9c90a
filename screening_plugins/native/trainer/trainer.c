/* Whole rounds: the bag, the derivatives, and a tree for each output. */
#include <math.h>
#include <stdlib.h>

#include "common/vector.h"
#include "core/hash.h"
#include "trainer/derivatives.h"
#include "trainer/grower.h"
#include "trainer/partition.h"
#include "trainer/peers.h"

enum { STRIPE_ROWS = 1 << 15, MIN_STRIPE_ROWS = 1024, SMALL_TABLE_CELLS = 1 << 20 };

struct sp_trainer {
    training_rows data;
    sp_pool *pool;
    int n_threads, n_growers;
    grower *growers;
    workspace *workspaces;
    tree_figures *figures;
    uint32_t round;
    round_derivatives derivatives;
    sp_tree_node *round_nodes; /* output k writes at k * max_nodes */
};

/* ---- Setting up ---- */

/* Every node has a span in every stripe, so deep trees get fewer and longer stripes. */
static void cut_stripes(training_rows *data, int n_threads) {
    const int64_t n_rows = data->job->n_rows;
    const int64_t wanted =
        smaller(ceiling_ratio(n_rows, STRIPE_ROWS), ceiling_ratio(n_rows / 16 + 1, data->job->max_nodes));
    data->n_stripes =
        (int32_t)smaller(ceiling_ratio(wanted, n_threads) * n_threads, ceiling_ratio(n_rows, MIN_STRIPE_ROWS));
    data->stripe_rows = (int32_t)ceiling_ratio(n_rows, data->n_stripes);
}

static bool allocate_rows(training_rows *data) {
    const size_t n_rows = (size_t)data->job->n_rows;
    data->in_bag = malloc(n_rows);
    data->bag_rows = malloc(n_rows * sizeof *data->bag_rows);
    data->bag_sizes = malloc((size_t)data->n_stripes * sizeof *data->bag_sizes);
    return data->in_bag && data->bag_rows && data->bag_sizes;
}

static bool allocate_workspace(workspace *space, const training_rows *data) {
    const size_t width = data->layout.rare.n_features ? (size_t)data->job->max_nodes / 2 + 1 : 1;
    space->spare_rows = malloc((size_t)data->stripe_rows * sizeof *space->spare_rows);
    space->chains = calloc(width, sizeof *space->chains);
    space->touched = calloc(width, sizeof *space->touched);
    space->level_best = calloc(width, sizeof *space->level_best);
    space->previous_entries = calloc((size_t)data->layout.most_rare_entries + 1, sizeof *space->previous_entries);
    space->tried_entries = calloc((size_t)data->layout.most_rare_entries + 1, sizeof *space->tried_entries);
    return space->tried_entries && space->spare_rows && space->chains && space->touched && space->level_best &&
           space->previous_entries;
}

static void free_workspace(workspace *space) {
    free(space->spare_rows), free(space->chains), free(space->touched), free(space->level_best),
        free(space->previous_entries), free(space->tried_entries);
}

static bool allocate_workers(sp_trainer *trainer) {
    const size_t n_threads = (size_t)sp_pool_size(trainer->pool), n_outputs = (size_t)trainer->data.job->n_outputs;
    if (!(trainer->workspaces = sp_aligned_alloc(_Alignof(workspace), n_threads * sizeof(workspace)))) return false;
    memset(trainer->workspaces, 0, n_threads * sizeof(workspace));
    for (size_t thread = 0; thread < n_threads; thread++)
        if (!allocate_workspace(trainer->workspaces + thread, &trainer->data)) return false;
    trainer->figures = calloc(n_outputs, sizeof *trainer->figures);
    trainer->growers = calloc((size_t)trainer->n_growers, sizeof *trainer->growers);
    if (!sp_derivatives_init(&trainer->derivatives, &trainer->data, trainer->pool) || !trainer->figures ||
        !trainer->growers)
        return false;
    sp_pool *own_pool = trainer->n_growers == 1 ? trainer->pool : NULL;
    for (int k = 0; k < trainer->n_growers; k++)
        if (!sp_grower_init(trainer->growers + k, &trainer->data, own_pool, trainer->workspaces + k,
                            trainer->n_growers))
            return false;
    return true;
}

sp_trainer *sp_trainer_create(const sp_training_job *job, sp_pool *pool) {
    sp_trainer *trainer = calloc(1, sizeof *trainer);
    if (!trainer) return NULL;
    /* Threads take whole trees if there are enough to share evenly, or if one tree is too little to share. */
    const int n_threads = sp_pool_size(pool);
    const bool small = (int64_t)job->n_rows * job->bins->n_features < SMALL_TABLE_CELLS;
    const bool by_output = !job->peers && (job->n_outputs >= 4 * n_threads || (small && job->n_outputs > 1));
    trainer->pool = pool, trainer->data.job = job, trainer->n_growers = by_output ? n_threads : 1;
    trainer->n_threads = n_threads, trainer->round = job->settings.first_round;
    cut_stripes(&trainer->data, by_output ? 1 : n_threads);
    trainer->data.layout = (tiling){.job = job, .status = &trainer->data.status};
    return trainer;
}

static bool share_missing(sp_trainer *trainer) {
    const int32_t n_features = trainer->data.job->bins->n_features;
    feature_layout *features = trainer->data.layout.features;
    int64_t *flags = sp_message(trainer->growers, (size_t)n_features * sizeof *flags);
    if (!flags) return false;
    for (int32_t k = 0; k < n_features; k++) flags[k] = features[k].has_missing;
    sp_combine(&trainer->data, flags, n_features, SP_LARGEST_INTEGERS);
    for (int32_t k = 0; k < n_features; k++) features[k].has_missing = flags[k];
    return true;
}

/* This takes a while on a large table, so it belongs to the first run, which can be cancelled. */
static void set_up(sp_trainer *trainer) {
    if (!sp_lay_tiles(&trainer->data.layout, trainer->pool) || !allocate_rows(&trainer->data) ||
        !allocate_workers(trainer) || (trainer->data.job->peers && !share_missing(trainer)))
        trainer->data.status = SP_TRAINER_NO_MEMORY;
}

void sp_trainer_destroy(sp_trainer *trainer) {
    if (!trainer) return;
    for (int k = 0; trainer->growers && k < trainer->n_growers; k++) sp_grower_free(trainer->growers + k);
    for (int thread = 0; trainer->workspaces && thread < trainer->n_threads; thread++)
        free_workspace(trainer->workspaces + thread);
    free(trainer->growers), sp_aligned_free(trainer->workspaces), free(trainer->figures);
    sp_derivatives_free(&trainer->derivatives);
    sp_free_tiles(&trainer->data.layout);
    free(trainer->data.in_bag), free(trainer->data.bag_rows), free(trainer->data.bag_sizes);
    free(trainer);
}

void sp_trainer_cancel(sp_trainer *trainer) { trainer->data.status = SP_TRAINER_CANCELLED; }

/* ---- One round ---- */

SP_VECTORIZED static void draw_flags(uint32_t key, uint64_t cutoff, int32_t begin, int32_t end,
                                     const uint32_t *restrict numbers, uint8_t *restrict in_bag,
                                     int32_t *restrict rows) {
    const uint32_t highest = (uint32_t)(cutoff - 1), any = cutoff > 0;
    if (numbers)
        for (int32_t row = begin; row < end; row++)
            in_bag[row] = (sp_draw(key, numbers[row]) <= highest) & any, rows[row] = row;
    else
        for (int32_t row = begin; row < end; row++)
            in_bag[row] = (sp_draw(key, (uint32_t)row) <= highest) & any, rows[row] = row;
}

static void draw_bag(void *context, int64_t stripe, int thread) {
    sp_trainer *trainer = context;
    const training_rows *data = &trainer->data;
    const sp_tree_settings *settings = &data->job->settings;
    const int32_t begin = stripe_begin(data, stripe), end = stripe_begin(data, stripe + 1);
    const uint32_t key = sp_round_key(settings->seed, trainer->round);
    const uint32_t *numbers = data->job->peers ? data->job->peers->row_numbers : NULL;
    draw_flags(key, sp_cutoff(settings->subsample), begin, end, numbers, data->in_bag, data->bag_rows);
    const sp_test drawn = {.values.dense = data->in_bag, .split_bin = true};
    data->bag_sizes[stripe] =
        sp_partition(&drawn, data->bag_rows + begin, end - begin, trainer->workspaces[thread].spare_rows);
}

static void grow_output(void *context, int64_t output, int thread) {
    sp_trainer *trainer = context;
    const sp_training_job *job = trainer->data.job;
    double largest[2];
    if (!sp_find_largest(&trainer->derivatives, output, largest)) trainer->data.status = SP_TRAINER_DIVERGED;
    if (trainer->data.status) return;
    grower *tree = trainer->growers + thread;
    tree->output = (int32_t)output;
    tree->key = sp_draw(sp_round_key(job->settings.seed, trainer->round), UINT32_MAX - (uint32_t)output);
    sp_grow_tree(tree, largest, trainer->round_nodes + output * job->max_nodes, trainer->figures + output);
}

/* Closes the gaps between the round's trees. */
static void end_round(sp_trainer *trainer, sp_tree_batch *batch) {
    const sp_training_job *job = trainer->data.job;
    int64_t *offsets = batch->offsets + (int64_t)batch->n_rounds * job->n_outputs, n_passing = 0, n_candidates = 0;
    sp_round_figures round = {0};
    for (int64_t k = 0; k < job->n_outputs; k++) {
        const tree_figures *tree = trainer->figures + k;
        memmove(batch->nodes + offsets[k], trainer->round_nodes + k * job->max_nodes,
                (size_t)tree->n_nodes * sizeof *batch->nodes);
        offsets[k + 1] = offsets[k] + tree->n_nodes;
        round.proposed += tree->proposed, round.kept += tree->kept;
        n_passing += tree->n_passing, n_candidates += tree->n_candidates;
    }
    round.accept_rate = (double)n_passing / (double)larger(n_candidates, 1);
    batch->figures[batch->n_rounds++] = round;
    trainer->round++;
}

static void run_round(sp_trainer *trainer, sp_tree_batch *batch) {
    const sp_training_job *job = trainer->data.job;
    sp_pool *pool = trainer->pool;
    if (trainer->round == job->settings.first_round || job->settings.subsample < 1)
        sp_pool_run(pool, draw_bag, trainer, trainer->data.n_stripes);
    sp_find_derivatives(&trainer->derivatives);
    sp_pool_run(trainer->n_growers > 1 ? pool : NULL, grow_output, trainer, job->n_outputs);
    if (!trainer->data.status) end_round(trainer, batch);
}

int sp_trainer_run(sp_trainer *trainer, sp_tree_batch *batch, double seconds) {
    const sp_training_job *job = trainer->data.job;
    const double deadline = sp_seconds() + seconds;
    batch->n_rounds = 0, batch->offsets[0] = 0;
    if (!trainer->growers && !trainer->data.status) set_up(trainer);
    while (batch->n_rounds < batch->max_rounds && !trainer->data.status) {
        const int64_t used = batch->offsets[(int64_t)batch->n_rounds * job->n_outputs];
        if (used + (int64_t)job->n_outputs * job->max_nodes > batch->max_nodes) break;
        trainer->round_nodes = batch->nodes + used;
        run_round(trainer, batch);
        int64_t is_late = sp_seconds() > deadline;
        sp_combine(&trainer->data, &is_late, 1, SP_LARGEST_INTEGERS);
        if (is_late) break;
    }
    /* Many trainers may be open, and only those that run need histograms. */
    for (int k = 0; trainer->growers && k < trainer->n_growers; k++) sp_free_histograms(trainer->growers + k);
    return trainer->data.status;
}
