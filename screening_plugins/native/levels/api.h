#ifndef SP_LEVELS_API_H
#define SP_LEVELS_API_H
#include <stdint.h>

/* ---- Random effects of a category's levels: features/_target_encoding.py explains them ---- */

enum { SP_SUMS_PER_LEVEL = 5 };

/* It adds factors[row] * steps[codes[row] + 1] to a row's margin. A missing level, of code -1, adds nothing. */
typedef struct {
    int64_t n_levels;
    const int32_t *codes;
    const float *factors; /* NULL for an intercept */
    float *steps;         /* zeros on entry */
    double z;             /* set to the standard score of the spread between levels */
} sp_effect;

/* Fits the effects together to the rows whose `counted` is 1, not 0, and leaves those rows' gradients after them in
 * `residuals`. `sums` has SP_SUMS_PER_LEVEL doubles for each step of the largest effect. */
void sp_backfit(int64_t n_rows, const float *gradients, const float *hessians, const uint8_t *counted,
                int64_t n_effects, sp_effect *effects, float *residuals, double *sums);

#endif
