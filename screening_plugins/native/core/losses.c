/* The built-in losses, as loops that a compiler can vectorise. */
#include <math.h>

#include "common/vector.h"
#include "core/api.h"
#include "core/numbers.h"

/* `Loss.code` */
enum {
    SP_SQUARED_ERROR,
    SP_LOGISTIC,
    SP_SOFTMAX,
    SP_POISSON,
    SP_GAMMA,
    SP_TWEEDIE,
    SP_PSEUDO_HUBER,
    SP_QUANTILE,
    SP_ABSOLUTE_ERROR
};

static const double MIN_CURVATURE = 1e-16;
enum { BLOCK = 256, LANES = 8 };

/* ---- Losses of one output. Each loop inlines these, and computes only the terms that it reads. ---- */

typedef struct {
    double value, gradient, hessian;
} terms;

static SP_ALWAYS_INLINE terms squared_error(const sp_loss *loss, double margin, double y) {
    return (terms){(margin - y) * (margin - y) / 2, margin - y, 1};
}

static SP_ALWAYS_INLINE terms logistic(const sp_loss *loss, double margin, double y) {
    const double slope = loss->parameter, logit = slope * margin, p = 1 / (1 + exponential(-logit));
    return (terms){(logit > 0 ? 1 - y : -y) * logit + log_one_plus(exponential(-fabs(logit))), slope * (p - y),
                   slope * slope * at_least(p * (1 - p), MIN_CURVATURE)};
}

static SP_ALWAYS_INLINE terms poisson(const sp_loss *loss, double margin, double y) {
    const double rate = exponential(margin);
    return (terms){rate - y * margin, rate - y, rate};
}

static SP_ALWAYS_INLINE terms gamma_deviance(const sp_loss *loss, double margin, double y) {
    const double ratio = y * exponential(-margin);
    return (terms){ratio + margin, 1 - ratio, ratio};
}

static SP_ALWAYS_INLINE terms tweedie(const sp_loss *loss, double margin, double y) {
    const double low = 1 - loss->parameter, high = 2 - loss->parameter;
    const double observed = y * exponential(low * margin), expected = exponential(high * margin);
    return (terms){expected / high - (low == 0 ? y * margin : observed / low), expected - observed,
                   high * expected - low * observed};
}

static SP_ALWAYS_INLINE terms pseudo_huber(const sp_loss *loss, double margin, double y) {
    const double residual = margin - y, ratio = residual / loss->parameter, stretch = sqrt(1 + ratio * ratio);
    return (terms){loss->parameter * loss->parameter * (stretch - 1), residual / stretch,
                   1 / (stretch * stretch * stretch)};
}

static SP_ALWAYS_INLINE double capped_root(double value) { return sqrt(sqrt(clip(value, 0, 1))); }

static SP_ALWAYS_INLINE terms quantile(const sp_loss *loss, double margin, double y) {
    const double SMOOTHING = 2, SOFTENING = 0.8, CURVATURE = 0.225, RESOLUTION = 0.05, LEAN = 1e-3;
    const double level = loss->parameter, residual = margin - y;
    const double moved = residual / loss->scale + LEAN * ((level < 0.5) - (level > 0.5));
    const double slope = moved > 0 ? 1 - level : -level, distance = (fabs(moved) + RESOLUTION) / SOFTENING;
    const double rise = capped_root(fabs(moved) / (SMOOTHING * (1 - fabs(slope))));
    return (terms){residual * (residual > 0 ? 1 - level : -level),
                   loss->scale / (2 * sqrt(level * (1 - level))) * slope * rise,
                   CURVATURE * capped_root(distance) / distance};
}

static SP_ALWAYS_INLINE terms absolute_error(const sp_loss *loss, double margin, double y) {
    const terms median = quantile(loss, margin, y);
    return (terms){2 * median.value, median.gradient, median.hessian};
}

#define ROW_LOSSES(X)                  \
    X(SP_SQUARED_ERROR, squared_error) \
    X(SP_LOGISTIC, logistic)           \
    X(SP_POISSON, poisson)             \
    X(SP_GAMMA, gamma_deviance)        \
    X(SP_TWEEDIE, tweedie)             \
    X(SP_PSEUDO_HUBER, pseudo_huber)   \
    X(SP_QUANTILE, quantile)           \
    X(SP_ABSOLUTE_ERROR, absolute_error)

#define DERIVATIVES(CODE, function)                             \
    for (int64_t i = 0; i < (loss.code == CODE ? n : 0); i++) { \
        const terms row = function(&loss, margins[i], y[i]);    \
        g[i] = row.gradient, h[i] = row.hessian;                \
    }

#define VALUES(CODE, function) \
    for (int64_t i = 0; i < (loss.code == CODE ? n : 0); i++) values[i] = function(&loss, margins[i], y[i]).value;

SP_VECTORIZED static void row_derivatives(const sp_loss loss, int64_t n, const double *restrict margins,
                                          const double *restrict y, double *restrict g,
                                          double *restrict h){ROW_LOSSES(DERIVATIVES)}

SP_VECTORIZED static void row_values(const sp_loss loss, int64_t n, const double *restrict margins,
                                     const double *restrict y, double *restrict values) {
    ROW_LOSSES(VALUES)
}

/* ---- Softmax, for at most BLOCK rows ---- */

static inline void find_top(int n_classes, int64_t n, const double *restrict margins, int64_t stride,
                            double *restrict top) {
    memcpy(top, margins, (size_t)n * sizeof *top);
    for (int k = 1; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) top[i] = at_least(top[i], margins[k * stride + i]);
}

SP_VECTORIZED static void softmax_values(int n_classes, int64_t n, const double *restrict margins, int64_t stride,
                                         const double *restrict y, double *restrict values) {
    double top[BLOCK], total[BLOCK] = {0};
    find_top(n_classes, n, margins, stride, top);
    for (int k = 0; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) {
            total[i] += exponential(margins[k * stride + i] - top[i]);
            values[i] = y[i] == k || !k ? top[i] - margins[k * stride + i] : values[i];
        }
    for (int64_t i = 0; i < n; i++) values[i] += log_one_plus(at_least(total[i] - 1, 0));
}

SP_VECTORIZED static void softmax(int n_classes, int64_t n, const double *restrict margins, int64_t margin_stride,
                                  const double *restrict y, double *restrict g, double *restrict h, int64_t stride) {
    double top[BLOCK], total[BLOCK] = {0};
    find_top(n_classes, n, margins, margin_stride, top);
    for (int k = 0; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) {
            g[k * stride + i] = exponential(margins[k * margin_stride + i] - top[i]);
            total[i] += g[k * stride + i];
        }
    for (int k = 0; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) {
            const double p = g[k * stride + i] / total[i];
            g[k * stride + i] = p - (y[i] == k ? 1.0 : 0.0);
            h[k * stride + i] = at_least(p * (1 - p), MIN_CURVATURE);
        }
}

/* ---- All losses ---- */

SP_VECTORIZED static void bound_hessians(int code, double parameter, int64_t n, const double *restrict g,
                                         double *restrict h) {
    if (code == SP_SOFTMAX) {
        for (int64_t i = 0; i < n; i++) h[i] = at_least(fabs(g[i]), MIN_CURVATURE);
    } else if (code == SP_PSEUDO_HUBER) {
        for (int64_t i = 0; i < n; i++) h[i] = cbrt(h[i]);
    } else if (code == SP_POISSON || code == SP_GAMMA || code == SP_TWEEDIE) {
        const double power = code == SP_POISSON ? 1 : code == SP_GAMMA ? 2 : parameter;
        for (int64_t i = 0; i < n; i++) h[i] += (2 * power - 3) * g[i] / 3;
    }
}

SP_VECTORIZED static void weigh(int64_t n, double hessian_scale, const double *restrict weights, double *restrict g,
                                double *restrict h) {
    if (hessian_scale != 1)
        for (int64_t i = 0; i < n; i++) h[i] *= hessian_scale;
    if (!weights) return;
    for (int64_t i = 0; i < n; i++) {
        g[i] *= weights[i];
        h[i] *= weights[i];
    }
}

void sp_gradients(const sp_loss *loss, int64_t n_rows, const double *margins, int64_t margin_stride, const double *y,
                  const double *weights, double *gradients, double *hessians, int64_t result_stride) {
    for (int64_t first = 0; first < n_rows; first += BLOCK) {
        const int64_t n = smaller(n_rows - first, BLOCK);
        double *g = gradients + first, *h = hessians + first;
        if (loss->code == SP_SOFTMAX)
            softmax(loss->n_outputs, n, margins + first, margin_stride, y + first, g, h, result_stride);
        else
            row_derivatives(*loss, n, margins + first, y + first, g, h);
        for (int k = 0; k < loss->n_outputs; k++) {
            const int64_t place = k * result_stride;
            if (loss->bounded) bound_hessians(loss->code, loss->parameter, n, g + place, h + place);
            weigh(n, loss->hessian_scale, weights ? weights + first : NULL, g + place, h + place);
        }
    }
}

/* The lanes are fixed, so every instruction set adds in the same order. */
SP_VECTORIZED static double weighted_sum(int64_t n, double *restrict values, const double *restrict weights) {
    double lanes[LANES] = {0}, sum = 0;
    for (int64_t i = 0; i < (weights ? n : 0); i++) values[i] *= weights[i];
    for (int64_t first = 0; first + LANES <= n; first += LANES)
        for (int lane = 0; lane < LANES; lane++) lanes[lane] += values[first + lane];
    for (int64_t i = n - n % LANES; i < n; i++) sum += values[i];
    for (int lane = 0; lane < LANES; lane++) sum += lanes[lane];
    return sum;
}

double sp_loss_sum(const sp_loss *loss, int64_t n_rows, const double *margins, int64_t margin_stride, const double *y,
                   const double *weights) {
    double values[BLOCK], sum = 0;
    for (int64_t first = 0; first < n_rows; first += BLOCK) {
        const int64_t n = smaller(n_rows - first, BLOCK);
        if (loss->code == SP_SOFTMAX)
            softmax_values(loss->n_outputs, n, margins + first, margin_stride, y + first, values);
        else
            row_values(*loss, n, margins + first, y + first, values);
        sum += weighted_sum(n, values, weights ? weights + first : NULL);
    }
    return sum;
}

double sp_loss_scale(const sp_loss *loss, double mean_loss) {
    enum { SCALE_BITS = 8 };
    const uint64_t dropped = ((uint64_t)1 << (53 - SCALE_BITS)) - 1;
    const double scale = fmin(mean_loss * loss->scale_factor, loss->most_scale);
    return from_bits((uint64_t)bits_of(at_least(scale, 0x1p-300)) & ~dropped);
}
