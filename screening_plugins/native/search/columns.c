/* Recovers a table's columns from its gates. A threshold or a category divides at most one of the classes of
   rows that its siblings made; an unrelated gate divides two within a few rows. */
#include <stdbool.h>

#include "search/api.h"

enum { MAX_CODES = 32, COLUMNS_TRIED = 64, ROWS_A_CHECK = 64, NONE = -1, SEVERAL = -2 };

static int32_t find_divided_code(const uint8_t *gate, const uint8_t *codes, int64_t n_rows) {
    uint8_t seen[MAX_CODES][2] = {{0}};
    int32_t divided = NONE;
    for (int64_t start = 0, stop; start < n_rows; start = stop) {
        stop = 2 * start + ROWS_A_CHECK < n_rows ? 2 * start + ROWS_A_CHECK : n_rows;
        for (int64_t row = start; row < stop; row++) seen[codes[row]][gate[row] != 0] = true;
        for (int32_t code = 0; code < MAX_CODES; code++) {
            if (!seen[code][0] || !seen[code][1] || code == divided) continue;
            if (divided != NONE) return SEVERAL;
            divided = code;
        }
    }
    return divided;
}

static void divide(const uint8_t *restrict gate, uint8_t *restrict codes, int64_t n_rows, uint8_t old, uint8_t new) {
    for (int64_t row = 0; row < n_rows; row++) codes[row] = (codes[row] == old) & (gate[row] != 0) ? new : codes[row];
}

int32_t sp_assign_column(const uint8_t *gate, int64_t n_rows, uint8_t *codes, int32_t *n_codes, int32_t n_columns) {
    n_codes[n_columns] = 1;
    for (int32_t tried = 1;; tried++) {
        const int32_t column = tried <= n_columns && tried <= COLUMNS_TRIED ? n_columns - tried : n_columns;
        const int32_t divided = find_divided_code(gate, codes + column * n_rows, n_rows);
        if (divided == NONE) return column;
        if (divided == SEVERAL || n_codes[column] == MAX_CODES) continue;
        divide(gate, codes + column * n_rows, n_rows, (uint8_t)divided, (uint8_t)n_codes[column]++);
        return column;
    }
}
