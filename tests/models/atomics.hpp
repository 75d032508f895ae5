/*
 * shm/base/compiler.h over Relacy. An access that orders something carries a name, and becomes
 * relaxed when that name is the run's weakening.
 *
 * Two words that cas128() swaps as one are the halves of one word here, and reading them takes two
 * loads. Relacy never lets a load see a store that has yet to run, so where only that could go
 * wrong, a pattern uses plain variables and relies on the detection of races.
 */
#pragma once

#include <cstdint>
#include <string_view>

#include <relacy/relacy.hpp>

inline std::string_view weakening;

struct word : rl::atomic<uint64_t> {
    word() : rl::atomic<uint64_t>(0)
    {
    }
};

inline bool weakened(std::string_view name)
{
    return !name.empty() && name == weakening;
}

inline rl::memory_order order(std::string_view name, rl::memory_order intended)
{
    return weakened(name) ? rl::mo_relaxed : intended;
}

#define load_relaxed(w) (w).load(rl::mo_relaxed, $)
#define load_acquire(w, name) (w).load(order(name, rl::mo_acquire), $)
#define load_seq_cst(w, name) (w).load(order(name, rl::mo_seq_cst), $)
#define store_relaxed(w, value) (w).store(value, rl::mo_relaxed, $)
#define store_release(w, value, name) (w).store(value, order(name, rl::mo_release), $)
#define store_seq_cst(w, value, name) (w).store(value, order(name, rl::mo_seq_cst), $)
#define cas(w, expected, desired, name) swap_if(w, expected, desired, name, $)
#define fence_acquire(name) fence(name, rl::mo_acquire, $)
#define fence_release(name) fence(name, rl::mo_release, $)

inline bool swap_if(word &target, uint64_t expected, uint64_t desired, std::string_view name,
                    rl::debug_info_param where)
{
    return target.compare_exchange_strong(expected, desired, order(name, rl::mo_seq_cst), where);
}

inline void fence(std::string_view name, rl::memory_order kind, rl::debug_info_param where)
{
    if (!weakened(name))
        rl::atomic_thread_fence(kind, where);
}

inline uint64_t pair(uint64_t first, uint64_t second)
{
    return second << 32 | first;
}

inline uint64_t first_of(uint64_t pair)
{
    return pair & UINT32_MAX;
}

inline uint64_t second_of(uint64_t pair)
{
    return pair >> 32;
}

inline void let_others_run()
{
    rl::yield(1, $);
}
