/* Gradients of the built-in losses, as loops that a compiler can vectorise. */
#include <math.h>
#include <string.h>

#include "common/vector.h"
#include "core/api.h"

static const double MIN_CURVATURE = 1e-16, MAX_EXPONENT = 700.0;
enum { BLOCK = 256 };

static inline double larger(double a, double b) { return a > b ? a : b; }

/* exp to a few units in the last place. The library's cannot be vectorised, and differs between systems. */
static inline double exponential(double x) {
    const double LOG2_E = 1.4426950408889634, LN2_HIGH = 0x1.62e42feep-1, LN2_LOW = 0x1.a39ef35793c76p-33;
    const double ROUNDER = 0x1.8p52; /* adding this leaves the nearest integer in the low bits */
    x = x < -MAX_EXPONENT ? -MAX_EXPONENT : x;
    x = x > MAX_EXPONENT ? MAX_EXPONENT : x;
    const double shifted = x * LOG2_E + ROUNDER, whole = shifted - ROUNDER;
    const double r = x - whole * LN2_HIGH - whole * LN2_LOW, r2 = r * r, r4 = r2 * r2;
    /* Taylor's series to degree 12, in groups of four terms that do not wait for each other. */
    const double low = (1 + r) + r2 * (1. / 2 + r * (1. / 6));
    const double middle = (1. / 24 + r * (1. / 120)) + r2 * (1. / 720 + r * (1. / 5040));
    const double high = (1. / 40320 + r * (1. / 362880)) + r2 * (1. / 3628800 + r * (1. / 39916800));
    const double series = low + r4 * (middle + r4 * (high + r4 * (1. / 479001600)));
    uint64_t bits;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 1023) << 52;
    double power_of_two;
    memcpy(&power_of_two, &bits, sizeof bits);
    return series * power_of_two;
}

SP_VECTORIZED static void one_output(int code, double parameter, int64_t n, const double *restrict margins,
                                     const double *restrict y, double *restrict g, double *restrict h) {
    switch (code) {
        case SP_SQUARED_ERROR:
            for (int64_t i = 0; i < n; i++) {
                g[i] = margins[i] - y[i];
                h[i] = 1;
            }
            break;
        case SP_LOGISTIC:
            for (int64_t i = 0; i < n; i++) {
                const double p = 1 / (1 + exponential(-parameter * margins[i]));
                g[i] = parameter * (p - y[i]);
                h[i] = parameter * parameter * larger(p * (1 - p), MIN_CURVATURE);
            }
            break;
        case SP_POISSON:
            for (int64_t i = 0; i < n; i++) {
                h[i] = exponential(margins[i]);
                g[i] = h[i] - y[i];
            }
            break;
        case SP_GAMMA:
            for (int64_t i = 0; i < n; i++) {
                h[i] = y[i] * exponential(-margins[i]);
                g[i] = 1 - h[i];
            }
            break;
        case SP_TWEEDIE:
            for (int64_t i = 0; i < n; i++) {
                const double low = 1 - parameter, high = 2 - parameter;
                const double observed = y[i] * exponential(low * margins[i]);
                const double expected = exponential(high * margins[i]);
                g[i] = expected - observed;
                h[i] = high * expected - low * observed;
            }
            break;
        case SP_PSEUDO_HUBER:
            for (int64_t i = 0; i < n; i++) {
                const double residual = margins[i] - y[i], ratio = residual / parameter;
                const double stretch = sqrt(1 + ratio * ratio);
                g[i] = residual / stretch;
                h[i] = 1 / (stretch * stretch * stretch);
            }
            break;
    }
}

/* At most BLOCK rows. */
SP_VECTORIZED static void softmax(int n_classes, int64_t n, const double *restrict margins, int64_t margin_stride,
                                  const double *restrict y, double *restrict g, double *restrict h,
                                  int64_t stride) {
    double top[BLOCK], total[BLOCK];
    for (int64_t i = 0; i < n; i++) {
        top[i] = margins[i];
        total[i] = 0;
    }
    for (int k = 1; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) top[i] = larger(top[i], margins[k * margin_stride + i]);
    for (int k = 0; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) {
            g[k * stride + i] = exponential(margins[k * margin_stride + i] - top[i]);
            total[i] += g[k * stride + i];
        }
    for (int k = 0; k < n_classes; k++)
        for (int64_t i = 0; i < n; i++) {
            const double p = g[k * stride + i] / total[i];
            g[k * stride + i] = p - (y[i] == k ? 1.0 : 0.0);
            h[k * stride + i] = larger(p * (1 - p), MIN_CURVATURE);
        }
}

SP_VECTORIZED static void bound_hessians(int code, double parameter, int64_t n, const double *restrict g,
                                         double *restrict h) {
    if (code == SP_SOFTMAX) {
        for (int64_t i = 0; i < n; i++) h[i] = larger(fabs(g[i]), MIN_CURVATURE);
    } else if (code == SP_PSEUDO_HUBER) {
        for (int64_t i = 0; i < n; i++) h[i] = cbrt(h[i]);
    } else if (code == SP_POISSON || code == SP_GAMMA || code == SP_TWEEDIE) {
        const double power = code == SP_POISSON ? 1 : code == SP_GAMMA ? 2 : parameter;
        for (int64_t i = 0; i < n; i++) h[i] += (2 * power - 3) * g[i] / 3;
    }
}

SP_VECTORIZED static void weigh(int64_t n, double hessian_scale, const double *restrict weights,
                                double *restrict g, double *restrict h) {
    if (hessian_scale != 1)
        for (int64_t i = 0; i < n; i++) h[i] *= hessian_scale;
    if (!weights) return;
    for (int64_t i = 0; i < n; i++) {
        g[i] *= weights[i];
        h[i] *= weights[i];
    }
}

void sp_gradients(const sp_loss *loss, int64_t n_rows, const double *margins, int64_t margin_stride,
                  const double *y, const double *weights, double *gradients, double *hessians,
                  int64_t result_stride) {
    for (int64_t first = 0; first < n_rows; first += BLOCK) {
        const int64_t n = n_rows - first < BLOCK ? n_rows - first : BLOCK;
        double *g = gradients + first, *h = hessians + first;
        if (loss->code == SP_SOFTMAX)
            softmax(loss->n_outputs, n, margins + first, margin_stride, y + first, g, h, result_stride);
        else
            one_output(loss->code, loss->parameter, n, margins + first, y + first, g, h);
        for (int k = 0; k < loss->n_outputs; k++) {
            const int64_t place = k * result_stride;
            if (loss->bounded) bound_hessians(loss->code, loss->parameter, n, g + place, h + place);
            weigh(n, loss->hessian_scale, weights ? weights + first : NULL, g + place, h + place);
        }
    }
}
