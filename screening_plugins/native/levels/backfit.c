/* Backfitting, so that one effect is no noise in another. */
#include <math.h>
#include <string.h>

#include "levels/api.h"

enum { N_SWEEPS = 3 };
static const double MOST_PRIOR_ROWS = 1000;

typedef struct {
    double g, h, g2, h2, g4; /* sums of those powers of a level's gradients and hessians */
} level_sums;

/* Returns the hessian that shrinks each step. The spread of the true effects is estimated from the products of
 * different rows' gradients within a level. */
static double find_prior(sp_effect *effect, const level_sums *levels, double n_rows) {
    level_sums all = {0};
    for (int64_t i = 1; i <= effect->n_levels; i++)
        all.h += levels[i].h, all.g2 += levels[i].g2, all.h2 += levels[i].h2;
    effect->z = 0;
    if (!(all.h > 0)) return 1;
    const double row_hessian = (all.h + levels[0].h) / n_rows;
    double products = 0, pairs = 0, variance = 0;
    for (const level_sums *level = levels + 1; level <= levels + effect->n_levels; level++) {
        const double share = 1 / (level->h + row_hessian);
        products += share * (level->g * level->g - level->g2);
        pairs += share * (level->h * level->h - level->h2);
        variance += 2 * share * share * (level->g2 * level->g2 - level->g4);
    }
    if (!(products > 0 && pairs > 0 && variance > 0)) return row_hessian * MOST_PRIOR_ROWS;
    effect->z = products / sqrt(variance);
    const double spread = products / pairs, noise = (all.g2 - spread * all.h2) / all.h;
    return fmin(fmax(noise / spread, row_hessian / MOST_PRIOR_ROWS), row_hessian * MOST_PRIOR_ROWS);
}

static void add_steps(int64_t n_rows, const float *hessians, const sp_effect *effect, float sign, float *residuals) {
    for (int64_t row = 0; row < n_rows; row++) {
        const float factor = effect->factors ? sign * effect->factors[row] : sign;
        residuals[row] += hessians[row] * factor * effect->steps[effect->codes[row] + 1];
    }
}

void sp_backfit(int64_t n_rows, const float *gradients, const float *hessians, const uint8_t *counted,
                int64_t n_effects, sp_effect *effects, float *residuals, double *sums) {
    level_sums *levels = (level_sums *)sums;
    memcpy(residuals, gradients, (size_t)n_rows * sizeof *residuals);
    for (int64_t turn = 0; turn < (n_effects > 1 ? N_SWEEPS * n_effects : n_effects); turn++) {
        sp_effect *effect = effects + turn % n_effects;
        if (turn >= n_effects) add_steps(n_rows, hessians, effect, -1, residuals);
        memset(levels, 0, (size_t)(effect->n_levels + 1) * sizeof *levels);
        int64_t n_counted = 0;
        for (int64_t row = 0; row < n_rows; row++) {
            const double factor = (effect->factors ? effect->factors[row] : 1.0) * counted[row];
            const double g = factor * residuals[row], h = factor * factor * hessians[row];
            level_sums *level = levels + effect->codes[row] + 1;
            level->g += g, level->h += h, level->g2 += g * g, level->h2 += h * h, level->g4 += g * g * (g * g);
            n_counted += counted[row];
        }
        const double prior = find_prior(effect, levels, (double)n_counted);
        for (int64_t i = 1; i <= effect->n_levels; i++)
            effect->steps[i] = (float)(-levels[i].g / (levels[i].h + prior));
        add_steps(n_rows, hessians, effect, 1, residuals);
    }
}
