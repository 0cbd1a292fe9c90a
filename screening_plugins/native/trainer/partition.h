/* Sending rows down a split. */
#ifndef SP_PARTITION_H
#define SP_PARTITION_H
#include <stdbool.h>

#include "trainer/binned.h"

typedef struct {
    column values;
    const uint8_t *set; /* the bins that go left, as bits; NULL for a numeric split */
    uint8_t split_bin;
    bool missing_left;
} sp_test;

/* Moves the rows that go left to the front, and returns their number. The rows ascend, and both parts
 * still do. `spare` has room for `n_rows`. */
int32_t sp_partition(const sp_test *test, int32_t *rows, int32_t n_rows, int32_t *spare);

#endif
