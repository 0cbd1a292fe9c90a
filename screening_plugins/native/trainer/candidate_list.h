/* The candidate splits of one node, over several features, as one list that a vector loop can score. */
#ifndef SP_CANDIDATE_LIST_H
#define SP_CANDIDATE_LIST_H
#include <stdbool.h>

#include "trainer/binned.h"
#include "trainer/cells.h"

enum { MISSING_RIGHT, MISSING_LEFT, ONE_LEVEL };

/* A list is scored once it is this long, while it is still in the first cache. */
enum { FULL_LIST = 256, LIST_PADDING = 16, LIST_ROOM = FULL_LIST + 2 * N_BINS + LIST_PADDING };

/* Consecutive candidates of one feature. Each sends one more bin left than the last, unless it is ONE_LEVEL. */
typedef struct {
    int32_t feature, n_missing; /* rare levels count as missing */
    uint16_t first, size;
    uint8_t direction;
    bool has_bins; /* the list holds its bins, as some were skipped or reordered */
} candidate_run;

typedef struct {
    _Alignas(64) cell left[2][LIST_ROOM]; /* the sums that go left, by plane */
    double gains[LIST_ROOM];
    double penalties[LIST_ROOM]; /* zero between uses */
    uint8_t bins[LIST_ROOM];
    candidate_run runs[LIST_ROOM];
    int size, n_runs;
} candidate_list;

/* The list's sums, in as many planes as the cells that they came from. */
static inline cell_array left_sums(candidate_list *list, cell_array source) {
    return (cell_array){{list->left[PACKED], source.planes[WIDE] ? list->left[WIDE] : 0}};
}

static inline int bin_of(const candidate_list *list, const candidate_run *run, int position) {
    return run->has_bins ? list->bins[run->first + position] : position + (run->direction != ONE_LEVEL);
}

#endif
