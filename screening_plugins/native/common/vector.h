#ifndef SP_VECTOR_H
#define SP_VECTOR_H
#include <stdint.h> /* defines __GLIBC__, whose loader picks among the clones */

/* Compiles a function once per instruction set; the best one that the processor has runs. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__SANITIZE_ADDRESS__)
#define SP_VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SP_VECTORIZED
#endif

#endif
