/* What ISO C11 lacks, or MSVC lacks of C11. Outside this folder the C names no compiler and no system. */
#ifndef SP_PORTABLE_H
#define SP_PORTABLE_H
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

/* Defining SP_PLAIN_C makes gcc and clang compile what MSVC does, so that it can be tested anywhere. */
#if defined(__GNUC__) && !defined(SP_PLAIN_C)
#define SP_GNU_C
#endif

/* ---- Hints ---- */

#ifdef SP_GNU_C
#define SP_PRAGMA(text) _Pragma(#text)
#define SP_UNROLL(times) SP_PRAGMA(GCC unroll times)
#define SP_ALWAYS_INLINE inline __attribute__((always_inline))
#define SP_NEVER_INLINE __attribute__((noinline))
#define sp_prefetch(address) __builtin_prefetch(address, 0, 2)
#elif defined(_MSC_VER)
#include <intrin.h>
#define SP_UNROLL(times)
#define SP_ALWAYS_INLINE __forceinline
#define SP_NEVER_INLINE __declspec(noinline)
#ifdef _M_X64
#define sp_prefetch(address) _mm_prefetch((const char *)(address), _MM_HINT_T1)
#else
#define sp_prefetch(address) __prefetch(address)
#endif
#else
#define SP_UNROLL(times)
#define SP_ALWAYS_INLINE inline
#define SP_NEVER_INLINE
#define sp_prefetch(address) ((void)(address))
#endif

/* ---- Bits ---- */

static inline int sp_count_bits(uint64_t word) {
#ifdef SP_GNU_C
    return __builtin_popcountll(word);
#else
    word -= word >> 1 & 0x5555555555555555u;
    word = (word & 0x3333333333333333u) + (word >> 2 & 0x3333333333333333u);
    return (int)(((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0Fu) * 0x0101010101010101u >> 56);
#endif
}

/* The position of the lowest bit that is set. `word` must not be zero. */
static inline int sp_lowest_bit(uint64_t word) {
#ifdef SP_GNU_C
    return __builtin_ctzll(word);
#else
    return sp_count_bits(~word & (word - 1));
#endif
}

/* ---- Aligned memory ---- */

/* `alignment` is a power of two, and `size` is any size. Only sp_aligned_free may release the memory. */
static inline void *sp_aligned_alloc(size_t alignment, size_t size) {
#ifdef _WIN32
    return _aligned_malloc(size, alignment);
#else
    return aligned_alloc(alignment, (size + alignment - 1) & ~(alignment - 1));
#endif
}

static inline void sp_aligned_free(void *memory) {
#ifdef _WIN32
    _aligned_free(memory);
#else
    free(memory);
#endif
}

/* ---- Two 64-bit sums that one vector instruction adds. Zero bytes are a pair of zeros. ---- */

#ifdef SP_GNU_C
typedef uint64_t sp_pair __attribute__((vector_size(16)));
static inline uint64_t sp_first(sp_pair pair) { return pair[0]; }
static inline uint64_t sp_second(sp_pair pair) { return pair[1]; }
static inline sp_pair sp_plus(sp_pair one, sp_pair other) { return one + other; }
static inline sp_pair sp_minus(sp_pair one, sp_pair other) { return one - other; }
#else
typedef struct {
    _Alignas(16) uint64_t first;
    uint64_t second;
} sp_pair;
static inline uint64_t sp_first(sp_pair pair) { return pair.first; }
static inline uint64_t sp_second(sp_pair pair) { return pair.second; }
static inline sp_pair sp_plus(sp_pair one, sp_pair other) {
    return (sp_pair){one.first + other.first, one.second + other.second};
}
static inline sp_pair sp_minus(sp_pair one, sp_pair other) {
    return (sp_pair){one.first - other.first, one.second - other.second};
}
#endif

#endif
