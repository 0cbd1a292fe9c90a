#define _DEFAULT_SOURCE
#include "common/memory.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

enum { CACHE_LINE = 64, HUGE_PAGE = 2 << 20 };

/* With small pages, nearly every read of a large array misses the TLB too. The advice may be declined. */
void *sp_scattered_alloc(size_t size) {
#ifdef __linux__
    if (size >= HUGE_PAGE) {
        void *memory = sp_aligned_alloc(HUGE_PAGE, size);
        if (memory) madvise(memory, size, MADV_HUGEPAGE);
        return memory;
    }
#endif
    return sp_aligned_alloc(CACHE_LINE, size);
}
