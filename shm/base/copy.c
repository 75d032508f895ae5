#include "shm/base/copy.h"

#include <string.h>

#include "shm/base/compiler.h"

#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#include <emmintrin.h>

#define PAGE (4 * KiB)
#define STREAMS 8
#define STAGGER (PAGE / STREAMS)

HOT_INLINE void stream_line(uint8_t *to, const uint8_t *from)
{
    __m128i parts[CACHE_LINE / sizeof(__m128i)];

    memcpy(parts, from, sizeof(parts));
#pragma GCC unroll 4
    for (size_t i = 0; i < ARRAY_SIZE(parts); i++)
        _mm_stream_si128((__m128i *)to + i, parts[i]);
}

/*
 * Copies all but a few pages, and returns how many bytes. A load waits for a recent store to the
 * same offset in any page, so each stream is at another offset.
 */
static size_t stream_side_by_side(uint8_t *to, const uint8_t *from, size_t size)
{
    size_t share = size / STREAMS;
    size_t length = share < STAGGER ? 0 : share - (share - STAGGER) % PAGE;

    for (size_t line = 0; line < length; line += CACHE_LINE)
#pragma GCC unroll 8
        for (size_t stream = 0; stream < STREAMS; stream++) {
            size_t at = stream * length + line;

            __builtin_prefetch(from + at + STAGGER, 0, 2);
            stream_line(to + at, from + at);
        }
    return STREAMS * length;
}

void *copy_past_cache(void *to, const void *from, size_t size)
{
    size_t done = min_u64(-(uintptr_t)to % CACHE_LINE, size);
    const uint8_t *in = from;
    uint8_t *out = to;

    memcpy(out, in, done);
    /* Where the prefetcher follows each page by itself, several go faster than one; not AMD's. */
    if (!__builtin_cpu_is("amd"))
        done += stream_side_by_side(out + done, in + done, size - done);
    for (; size - done >= CACHE_LINE; done += CACHE_LINE) {
        __builtin_prefetch(in + done + KiB);
        stream_line(out + done, in + done);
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
