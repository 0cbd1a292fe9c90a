/* Arithmetic that a compiler can vectorise. The library's exp and log cannot be, and differ between systems. */
#ifndef SP_NUMBERS_H
#define SP_NUMBERS_H
#include <stdint.h>
#include <string.h>

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t ceiling_ratio(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline double at_least(double value, double low) { return value < low ? low : value; }
static inline double at_most(double value, double high) { return value > high ? high : value; }
static inline double clip(double value, double low, double high) { return at_most(at_least(value, low), high); }

static inline int64_t bits_of(double value) {
    int64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline double from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Doubles near this are spaced 1 apart, so their low bits convert to and from integers, in any vector unit. */
#define WHOLE_NUMBERS 0x1.8p52
#define LN2_HIGH 0x1.62e42feep-1
#define LN2_LOW 0x1.a39ef35793c76p-33

/* To a few units in the last place. The argument is clipped, so that the result is finite and positive. */
static inline double exponential(double x) {
    const double LOG2_E = 1.4426950408889634, MAX_EXPONENT = 700;
    x = clip(x, -MAX_EXPONENT, MAX_EXPONENT);
    const double shifted = x * LOG2_E + WHOLE_NUMBERS, whole = shifted - WHOLE_NUMBERS;
    const double r = x - whole * LN2_HIGH - whole * LN2_LOW, r2 = r * r, r4 = r2 * r2;
    /* Taylor's series to degree 12, in groups of four terms that do not wait for each other. */
    const double low = (1 + r) + r2 * (1. / 2 + r * (1. / 6));
    const double middle = (1. / 24 + r * (1. / 120)) + r2 * (1. / 720 + r * (1. / 5040));
    const double high = (1. / 40320 + r * (1. / 362880)) + r2 * (1. / 3628800 + r * (1. / 39916800));
    const double series = low + r4 * (middle + r4 * (high + r4 * (1. / 479001600)));
    return series * from_bits(((uint64_t)bits_of(shifted) + 1023) << 52);
}

/* log(1 + x), for a finite x >= 0. With 1 + x = 2^e m and m near 1, log m = 2 atanh((m - 1) / (m + 1)). */
static inline double log_one_plus(double x) {
    const double sum = 1 + x, rounding = x < 1 ? x - (sum - 1) : 0;
    const uint64_t e = (uint64_t)(bits_of(sum) - bits_of(0.7071067811865476)) >> 52;
    const double m = from_bits((uint64_t)bits_of(sum) - (e << 52));
    const double whole = from_bits((uint64_t)bits_of(WHOLE_NUMBERS) + e) - WHOLE_NUMBERS;
    const double s = (m - 1) / (m + 1), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4;
    const double low = (1 + s2 * (1. / 3)) + s4 * (1. / 5 + s2 * (1. / 7));
    const double middle = (1. / 9 + s2 * (1. / 11)) + s4 * (1. / 13 + s2 * (1. / 15));
    const double series = low + s8 * (middle + s8 * (1. / 17 + s2 * (1. / 19)));
    return whole * LN2_HIGH + (2 * s * series + (whole * LN2_LOW + rounding));
}

#endif
