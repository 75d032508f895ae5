/*
 * Writing what other processors have read. A plain store waits until they have given up their
 * copies of the line, which between cores that share no cache is eight times as slow as going past
 * the cache.
 */
#pragma once

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>

static inline void stream_one(float *to, const float *from)
{
    int bits;

    memcpy(&bits, from, sizeof(bits));
    _mm_stream_si32((int *)to, bits);
}

static inline void stream_floats(float *to, const float *from, size_t count)
{
    size_t i = 0;

    for (; i < count && (uintptr_t)(to + i) % sizeof(__m128); i++)
        stream_one(to + i, from + i);
    for (; i + 4 <= count; i += 4)
        _mm_stream_ps(to + i, _mm_loadu_ps(from + i));
    for (; i < count; i++)
        stream_one(to + i, from + i);
}

/* Call it before telling anyone, as no release covers those stores. */
static inline void stream_end(void)
{
    _mm_sfence();
}
#else
static inline void stream_floats(float *to, const float *from, size_t count)
{
    memcpy(to, from, count * sizeof(float));
}

static inline void stream_end(void)
{
}
#endif
