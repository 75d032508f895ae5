#include "shm/base/copy.h"

#include <string.h>

#include "shm/base/compiler.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <emmintrin.h>

#define PAGE 4096
#define STREAMS 4 /* the prefetcher follows each page by itself, so several go faster than one */
#define BLOCK ((size_t)STREAMS * PAGE)

HOT_INLINE void stream_line(uint8_t *to, const uint8_t *from)
{
    __m128i parts[CACHE_LINE / sizeof(__m128i)];

    memcpy(parts, from, sizeof(parts));
#pragma GCC unroll 4
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        _mm_stream_si128((__m128i *)to + i, parts[i]);
}

void *copy_past_cache(void *to, const void *from, size_t size)
{
    size_t done = min_u64(-(uintptr_t)to % CACHE_LINE, size);
    const uint8_t *in = from;
    uint8_t *out = to;

    memcpy(out, in, done);
    for (; size - done >= BLOCK; done += BLOCK)
        for (size_t line = done; line < done + PAGE; line += CACHE_LINE)
#pragma GCC unroll 4
            for (size_t at = line; at < line + BLOCK; at += PAGE) {
                __builtin_prefetch(in + at + 4 * (size_t)CACHE_LINE);
                stream_line(out + at, in + at);
            }
    _mm_sfence();
    memcpy(out + done, in + done, size - done);
    return to;
}
#else
/* Other processors notice by themselves that whole lines are being overwritten. */
void *copy_past_cache(void *to, const void *from, size_t size)
{
    return memcpy(to, from, size);
}
#endif
