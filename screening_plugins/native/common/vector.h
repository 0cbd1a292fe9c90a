/* Vector paths, chosen at run time. On Arm there is nothing to choose: every processor has NEON. */
#ifndef SP_VECTOR_H
#define SP_VECTOR_H
#include "common/portable.h" /* its <stdint.h> defines __GLIBC__, whose loader picks among the clones */

/* Compiles a function once per instruction set; the best one that the processor has runs. It must be static, with a
   name that no other such function has: clang 14 and 16 export its resolver under that name, and not the function. */
#if defined(SP_GNU_C) && defined(__x86_64__) && defined(__GLIBC__)
#if __GNUC__ >= 12
#define SP_VECTORIZED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define SP_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#else
#define SP_VECTORIZED
#endif

/* For loops that no compiler vectorises. Such a function has a plain twin, and runs if its SP_HAS_ is true. */
#if defined(SP_GNU_C) && defined(__x86_64__) && !defined(_WIN32)
#define SP_AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,popcnt")))
#define SP_HAS_AVX512 __builtin_cpu_supports("avx512bw")
#define SP_VBMI __attribute__((target("avx512f,avx512bw,avx512vbmi")))
#define SP_HAS_VBMI __builtin_cpu_supports("avx512vbmi")
#define SP_AVX2 __attribute__((target("avx2")))
#define SP_HAS_AVX2 __builtin_cpu_supports("avx2")
#elif defined(_MSC_VER) && defined(_M_X64) && !defined(__clang__)
/* MSVC takes any intrinsic in any function, and its runtime records what the processor and the system support. */
#include <isa_availability.h>
extern int __isa_available;
#define SP_AVX512
#define SP_HAS_AVX512 (__isa_available >= __ISA_AVAILABLE_AVX512)
#define SP_AVX2
#define SP_HAS_AVX2 (__isa_available >= __ISA_AVAILABLE_AVX2)
#elif defined(SP_GNU_C) && defined(__aarch64__)
#define SP_NEON
#endif

#endif
