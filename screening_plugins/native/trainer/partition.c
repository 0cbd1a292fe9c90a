#include "trainer/partition.h"

#include <string.h>

/* Each row is written to both sides and only one side advances, since a branch could not be predicted. */
static inline int32_t partition(const sp_test *test, bool by_set, int32_t *rows, int32_t n_rows,
                                int32_t *restrict spare) {
    const uint8_t *column = test->column, *set = test->set;
    /* Counted from 1, the missing bin wraps round to 255, so one comparison serves both directions. */
    const uint8_t lowest = !test->missing_left;
    const uint32_t n_bins_left = test->split_bin + test->missing_left;
    int64_t n_left = 0;
    for (int64_t i = 0; i < n_rows; i++) {
        const int32_t row = rows[i];
        const uint8_t bin = column[row];
        rows[n_left] = spare[i - n_left] = row;
        n_left += by_set ? set[bin / 8] >> bin % 8 & 1 : (uint8_t)(bin - lowest) < n_bins_left;
    }
    memcpy(rows + n_left, spare, (size_t)(n_rows - n_left) * sizeof *rows);
    return (int32_t)n_left;
}

int32_t sp_partition(const sp_test *test, int32_t *rows, int32_t n_rows, int32_t *spare) {
    return test->set ? partition(test, true, rows, n_rows, spare) : partition(test, false, rows, n_rows, spare);
}
