#ifndef SP_VECTOR_H
#define SP_VECTOR_H
#include <stdint.h> /* defines __GLIBC__, whose loader picks among the clones */

/* The sanitizers check the plain C, which is then also what their run of the tests covers. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)

/* Compiles a function once per instruction set; the best one that the processor has runs. */
#if __GNUC__ >= 12
#define SP_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define SP_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif

/* For loops that no compiler vectorises. Such a function has a plain twin, and runs if SP_HAS_AVX512. */
#define SP_AVX512 __attribute__((target("avx512f,popcnt")))
#define SP_HAS_AVX512 __builtin_cpu_supports("avx512f")

#else
#define SP_VECTORIZED
#endif

#endif
