/* The C copy of _sampling.py. */
#ifndef SP_HASH_H
#define SP_HASH_H
#include <stdint.h>

static inline uint32_t sp_draw(uint32_t key, uint32_t index) {
    uint32_t bits = index * 0x9E3779B9u + key;
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6Bu;
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35u;
    return bits ^ (bits >> 16);
}

static inline uint32_t sp_round_key(uint32_t seed, uint32_t round) { return sp_draw(sp_draw(seed, 1), round + 1); }

static inline uint64_t sp_cutoff(double rate) { return (uint64_t)(rate * 4294967296.0); }

#endif
