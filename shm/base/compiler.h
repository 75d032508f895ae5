/* What C11 leaves to the compiler and the processor. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define CACHE_LINE 64
/* Processors fetch lines in pairs, so words that different peers write stand this far apart. */
#define LINE_PAIR 128

#define likely(x) __builtin_expect(!!(x), 1)
#define unlikely(x) __builtin_expect(!!(x), 0)
#define HOT_INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
/* Runs before a program's own constructors, even if the library is linked statically. */
#define AT_LOAD __attribute__((constructor(101)))
#define PRINTF(fmt, args) __attribute__((format(printf, fmt, args)))

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define KiB (UINT64_C(1) << 10)
#define MiB (UINT64_C(1) << 20)
#define GiB (UINT64_C(1) << 30)

/* Orders are spelled in the name. Plain atomic_load() and atomic_store() are seq_cst, as is cas. */
#define load_relaxed(p) atomic_load_explicit(p, memory_order_relaxed)
#define load_acquire(p) atomic_load_explicit(p, memory_order_acquire)
#define store_relaxed(p, v) atomic_store_explicit(p, v, memory_order_relaxed)
#define store_release(p, v) atomic_store_explicit(p, v, memory_order_release)

/* For the reader and the writer of a sequence lock. ThreadSanitizer has no fences. */
#ifdef __SANITIZE_THREAD__
#define fence_acquire() atomic_signal_fence(memory_order_acquire)
#define fence_release() atomic_signal_fence(memory_order_release)
#define fence_full() __sync_synchronize()
#else
#define fence_acquire() atomic_thread_fence(memory_order_acquire)
#define fence_release() atomic_thread_fence(memory_order_release)
#define fence_full() atomic_thread_fence(memory_order_seq_cst)
#endif

/* Copy what a sequence lock guards. A reader of the new words sees that the old life has ended. */
static inline void words_read(void *out, const _Atomic uint64_t *words, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t word = load_relaxed(&words[i]);

        memcpy((char *)out + i * sizeof(word), &word, sizeof(word));
    }
    fence_acquire(); /* pairs with words_write() */
}

static inline void words_write(_Atomic uint64_t *words, const void *in, size_t count)
{
    fence_release();
    for (size_t i = 0; i < count; i++) {
        uint64_t word;

        memcpy(&word, (const char *)in + i * sizeof(word), sizeof(word));
        store_relaxed(&words[i], word);
    }
}

HOT_INLINE bool cas32(_Atomic uint32_t *word, uint32_t expected, uint32_t desired)
{
    return atomic_compare_exchange_strong(word, &expected, desired);
}

HOT_INLINE bool cas64(_Atomic uint64_t *word, uint64_t expected, uint64_t desired)
{
    return atomic_compare_exchange_strong(word, &expected, desired);
}

/* False if the word was that high already. */
static inline bool raise_u64(_Atomic uint64_t *word, uint64_t value)
{
    uint64_t old = atomic_load(word);

    while (old < value)
        if (atomic_compare_exchange_weak(word, &old, value))
            return true;
    return false;
}

/*
 * Swaps two adjacent words, the first aligned to 16 bytes, as one. C11's 16-byte atomics may fall
 * back on a lock inside one process, which other processes would not see; this cannot.
 */
HOT_INLINE bool cas128(_Atomic uint64_t *pair, uint64_t old0, uint64_t old1, uint64_t new0,
                       uint64_t new1)
{
    typedef unsigned __int128 __attribute__((may_alias)) wide;

    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the first word is the low half");
    return __sync_bool_compare_and_swap((wide *)pair, (wide)old1 << 64 | old0,
                                        (wide)new1 << 64 | new0);
}

/* A process can be killed between any two stores: this keeps them in program order. */
HOT_INLINE void in_program_order(void)
{
    atomic_signal_fence(memory_order_seq_cst);
}

HOT_INLINE void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb" ::: "memory");
#endif
}

/* Leaves contended lines to the other side for a while. */
HOT_INLINE void cpu_back_off(uint64_t pauses)
{
    while (pauses--)
        cpu_relax();
}

HOT_INLINE void prefetch_for_write(const void *address)
{
#if defined(__x86_64__)
    /* The builtin gives a read prefetch unless the whole build is tuned for a later processor. */
    __asm__("prefetchw %0" : : "m"(*(const char *)address));
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t clamp_u64(uint64_t n, uint64_t low, uint64_t high)
{
    return min_u64(max_u64(n, low), high);
}

/* `step` is a power of two. */
static inline uint64_t align_up(uint64_t n, uint64_t step)
{
    return (n + step - 1) & ~(step - 1);
}

static inline bool is_power_of_two(uint64_t n)
{
    return n && !(n & (n - 1));
}

static inline uint64_t next_power_of_two(uint64_t n)
{
    return n <= 1 ? 1 : UINT64_C(1) << (64 - __builtin_clzll(n - 1));
}
