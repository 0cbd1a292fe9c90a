#ifndef SP_MEMORY_H
#define SP_MEMORY_H
#include "common/portable.h"

/* For an array that is read out of order. It starts on a cache line, and only sp_aligned_free may release it. */
void *sp_scattered_alloc(size_t size);

#endif
