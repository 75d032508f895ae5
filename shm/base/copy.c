#include "shm/base/copy.h"

#include <string.h>

#include "shm/base/compiler.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <emmintrin.h>

#define PAGE 4096
#define STREAMS 4
#define BLOCK ((size_t)STREAMS * PAGE)

HOT_INLINE void stream_line(uint8_t *to, const uint8_t *from)
{
    __m128i parts[CACHE_LINE / sizeof(__m128i)];

    memcpy(parts, from, sizeof(parts));
#pragma GCC unroll 4
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        _mm_stream_si128((__m128i *)to + i, parts[i]);
}

static void stream_in_order(uint8_t *to, const uint8_t *from)
{
    for (size_t at = 0; at < BLOCK; at += CACHE_LINE) {
        __builtin_prefetch(from + at + KiB);
        stream_line(to + at, from + at);
    }
}

static void stream_pages_together(uint8_t *to, const uint8_t *from)
{
    for (size_t line = 0; line < PAGE; line += CACHE_LINE)
#pragma GCC unroll 4
        for (size_t at = line; at < BLOCK; at += PAGE) {
            __builtin_prefetch(from + at + 4 * (size_t)CACHE_LINE);
            stream_line(to + at, from + at);
        }
}

void *copy_past_cache(void *to, const void *from, size_t size)
{
    size_t done = min_u64(-(uintptr_t)to % CACHE_LINE, size);
    /* Where the prefetcher follows each page by itself, several go faster than one; not AMD's. */
    bool in_order = __builtin_cpu_is("amd");
    const uint8_t *in = from;
    uint8_t *out = to;

    memcpy(out, in, done);
    for (; size - done >= BLOCK; done += BLOCK)
        (in_order ? stream_in_order : stream_pages_together)(out + done, in + done);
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
