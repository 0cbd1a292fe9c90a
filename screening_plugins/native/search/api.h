#ifndef SP_SEARCH_API_H
#define SP_SEARCH_API_H
#include "common/api.h"

enum { SP_MAX_DEGREE = 64 };

/* A row's residual, or a sum of them. Absolute values add up to at most 2^52, so a double holds any sum.
   The correlation score has no hessian: there the second field carries the gradient's positive part. */
typedef struct {
    int64_t gradient, hessian;
} sp_sums;

typedef struct {
    sp_sums sums;
    double below, above; /* enclose the Newton score, or the square of the correlation score */
    int32_t output, degree;
    int32_t gates[SP_MAX_DEGREE]; /* ascending */
} sp_candidate;

/* One set of residuals and the best candidates so far. Ranking 0 is the result; ranking 1 + t is thread t's. */
typedef struct {
    sp_pool *pool;
    int64_t n_rows;
    int32_t n_outputs;
    const sp_sums *residuals; /* (n_outputs, n_rows) */
    const sp_sums *totals;    /* (n_outputs) */
    int64_t penalty;          /* of the Newton score; 0 selects the correlation score */
    int32_t capacity;
    int32_t *sizes;         /* (1 + n_threads) */
    sp_candidate *rankings; /* (1 + n_threads, capacity), best first */
} sp_query;

/* Ranks the empty conjunction. */
void sp_query_start(sp_query *query);

/* ---- Exhaustive enumeration ---- */

/* Extends each prefix, a row of `prefixes`, by every later gate. `bits` is (n_gates, n_words), and
   `scratch` is (n_threads, n_words). */
void sp_enumerate(sp_query *query, const uint64_t *bits, int32_t n_gates, int64_t n_words, const int32_t *prefixes,
                  int64_t n_prefixes, int32_t length, uint64_t *scratch);

/* ---- The incidence index ---- */

typedef struct {
    int32_t n_gates;
    const int64_t *starts; /* (n_rows + 1) */
    const int32_t *gates;  /* ascending within a row */
} sp_active_gates;

/* The supported conjunctions of one degree, each a term of the level before and a later gate. */
typedef struct {
    int32_t n_terms;
    int32_t *parents, *gates;
    int32_t *child_starts; /* (terms of the level before + 1) */
    int32_t *row_starts, *rows;
} sp_index_level;

/* Appends to levels[degree] the children of terms `first` to `last` - 1 of the level before.
   `counts` and `touched` have n_gates entries, and `counts` is zero before and after. */
void sp_index_extend(const sp_active_gates *active, sp_index_level *levels, int32_t degree, int32_t first, int32_t last,
                     int32_t *counts, int32_t *touched);
void sp_index_scan(sp_query *query, const sp_index_level *levels, int32_t degree, int32_t first, int32_t last);

/* ---- Best-first prefix search ---- */

typedef struct sp_prefix_search sp_prefix_search;

typedef struct {
    int64_t work, n_scored, n_postings;
    int32_t settled; /* no pending family can displace the winner */
    /* The largest pending bound: `bound` for the Newton score, mass / cost for the correlation score. */
    double bound;
    int64_t mass, cost;
} sp_prefix_report;

/* List g of `gate_rows` holds the rows of gate g, and list n_gates every row. The Newton score needs one
   copy an output, each list in ascending order of gradient / hessian. NULL when memory runs out. */
sp_prefix_search *sp_prefix_create(sp_query *query, const sp_active_gates *active, const int64_t *gate_starts,
                                   const int32_t *gate_rows, int32_t degree);
/* Does a slice of the work. Returns 1 if it should be called again, 0 if not, -1 when memory runs out. */
int sp_prefix_advance(sp_prefix_search *search, int64_t budget);
sp_prefix_report sp_prefix_summarize(const sp_prefix_search *search);
void sp_prefix_destroy(sp_prefix_search *search);

/* ---- Histograms over tuples of columns ---- */

/* The conjunctions of a given size inside one column. A term's sum is a signed sum of cumulative cells. */
typedef struct {
    const int32_t *column_starts; /* (n_columns + 1), into the terms */
    const int32_t *gates;         /* (n_terms, size) */
    const int32_t *edge_starts;   /* (n_terms + 1) */
    const int32_t *edge_codes;
    const double *edge_signs;
} sp_terms;

/* A tuple lists, in ascending order, the column of each gate of a conjunction. */
typedef struct {
    const int32_t *n_codes; /* (n_columns) */
    const int32_t *columns; /* (n_tuples, degree) */
    int64_t n_tuples;
    int32_t degree;
    const int64_t *cell_starts; /* (n_tuples), into stored histograms, which are (n_outputs, cells) each */
} sp_tuples;

/* Adds these rows to stored histograms. `codes` is (n_columns, n_rows). */
void sp_histograms_add(const sp_tuples *tuples, const uint8_t *codes, const sp_sums *residuals, int32_t n_outputs,
                       int64_t n_rows, sp_sums *stored);
/* Scores every conjunction of each tuple, from `stored` or, if that is NULL, from `codes`. Ranks each
   tuple's best, and writes its score to `best` unless that is NULL. `terms[s]` has size s + 1. `scratch` is
   (n_threads, 3, volume); `volume` covers the product, over a tuple's columns, of the larger of codes and terms. */
void sp_histograms_score(sp_query *query, const sp_tuples *tuples, const sp_terms *terms, const uint8_t *codes,
                         sp_sums *stored, sp_sums *scratch, int64_t volume, double *best);

/* Puts one more gate into a column whose codes it refines by at most one, or else into a new column.
   `codes` is (columns, n_rows), zero where unused. Returns the column. */
int32_t sp_assign_column(const uint8_t *gate, int64_t n_rows, uint8_t *codes, int32_t *n_codes, int32_t n_columns);

#endif
