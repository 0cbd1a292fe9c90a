#ifndef SP_PREDICT_WIDE_H
#define SP_PREDICT_WIDE_H
#include "common/vector.h"
#include "predict/plan.h"

enum { VECTOR_ROWS = 64, BLOCK_ROWS = 512 };

#ifdef SP_AVX512
/* Adds a tree of at most 256 leaves to a whole block's margins. */
void sp_sweep_wide(const sp_plan *plan, int64_t tree, const uint8_t *rows, int64_t stride, double *margins);
#endif

#endif
