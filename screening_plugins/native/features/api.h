#ifndef SP_FEATURES_API_H
#define SP_FEATURES_API_H
#include "common/api.h"

enum { SP_SUM, SP_PRODUCT, SP_RATIO };

/* A formula is cut at SP_CUTS of the values that it has on the first SP_CUT_ROWS rows. The last cell is for NaN. */
enum { SP_CUTS = 15, SP_CUT_ROWS = 128, SP_CELLS = 17, SP_MOST_LANES = 64, SP_LANE_STEP = 16 };

/* left + factor * right, left * right, or left / right, which is NaN where right is 0. */
typedef struct {
    int32_t left, right, operation;
    double factor;
} sp_formula;

/* No sum of a lane's values may overflow. */
typedef struct {
    int64_t n_rows;
    int n_lanes;            /* 2, or a multiple of SP_LANE_STEP */
    const double *operands; /* (n_operands, n_rows) */
    const int32_t *lanes;   /* (n_rows, n_lanes): each output's gradient, followed by its variance */
} sp_formula_rows;

/* Over its cells and the outputs, the sum of G^2 / V less 1, wherever V is positive. */
void sp_score_formulas(sp_pool *pool, const sp_formula_rows *rows, const sp_formula *formulas, int64_t n_formulas,
                       double *scores);

void sp_formula_cells(const sp_formula_rows *rows, const sp_formula *formula, uint8_t *cells);

#endif
