#ifndef SP_CORE_API_H
#define SP_CORE_API_H
#include <stdint.h>

/* ---- Losses: the copy of losses/_loss.py ---- */

typedef struct {
    int code, n_outputs;
    double parameter, hessian_scale;
    int bounded;
    double most_scale;
    double scale_factor, scale; /* if the factor is not 0, the derivatives need the scale of sp_loss_scale */
} sp_loss;

/* Weighted derivatives of `n_rows` consecutive rows; `weights` may be NULL. Output k's margins start at
 * k * margin_stride and its results at k * result_stride, so a block of rows can go to a small buffer. */
void sp_gradients(const sp_loss *loss, int64_t n_rows, const double *margins, int64_t margin_stride, const double *y,
                  const double *weights, double *gradients, double *hessians, int64_t result_stride);

/* The weighted sum of those rows' losses. */
double sp_loss_sum(const sp_loss *loss, int64_t n_rows, const double *margins, int64_t margin_stride, const double *y,
                   const double *weights);

/* The size of a typical residual, from the mean loss over all training rows. */
double sp_loss_scale(const sp_loss *loss, double mean_loss);

/* ---- Ranking: the copy of losses/_ranking.py ---- */

enum { SP_RANK_SCRATCH_PER_ROW = 8 };

/* Query q has the rows order[starts[q]] to order[starts[q + 1] - 1]. */
typedef struct {
    int64_t n_queries, most_rows, cutoff, n_leaders;
    const int64_t *starts, *order;
    const double *gains;               /* by row */
    const double *weights;             /* by query */
    const double *discounts;           /* by rank */
    const double *ideals, *top_ideals; /* by query: the best DCG of the leaders, and of the ranks before the cutoff */
} sp_queries;

/* `scratch` holds SP_RANK_SCRATCH_PER_ROW doubles for each row of the largest query. */
void sp_rank_gradients(const sp_queries *queries, int64_t query, const double *margins, double *gradients,
                       double *hessians, double *scratch);

/* Each query's 1 - NDCG. */
void sp_rank_losses(const sp_queries *queries, const double *margins, double *losses, double *scratch);

/* ---- Screening: the copy of screening/_rules.py, which explains every name ---- */

enum { SP_LITERAL, SP_STANDARDIZED, SP_WELCH };
enum { SP_COUNT, SP_GRADIENT, SP_HESSIAN, SP_SQUARES, SP_OOB_GRADIENT, SP_OOB_HESSIAN, SP_N_SUMS };
enum { SP_SCRATCH_PER_NODE = 8 };

typedef struct {
    int kind, hard, refit, oblivious;
    double threshold, width, lam, log_candidates, max_step;
} sp_rule;

typedef struct {
    int32_t n_nodes;
    const int32_t *left, *right;
    const double *gain, *value;
    const double *sums; /* n_nodes x SP_N_SUMS */
} sp_proposal;

typedef struct {
    uint8_t *keep;
    double *output, *rho;
} sp_verdict;

/* Fills the inner nodes' rows of an n_nodes x SP_N_SUMS array from the leaves'. */
void sp_sum_up(int32_t n_nodes, const int32_t *left, const int32_t *right, double *sums);

/* The score of one candidate split of a tree's root: it passes if this exceeds the threshold.
 * `left` and `right` need only their count, gradient and hessian. */
double sp_root_score(const sp_rule *rule, double gain, const double *root, const double *left, const double *right);

/* `scratch` holds SP_SCRATCH_PER_NODE doubles a node. */
void sp_screen(const sp_rule *rule, const sp_proposal *proposal, double learning_rate, const sp_verdict *verdict,
               double *scratch);

#endif
