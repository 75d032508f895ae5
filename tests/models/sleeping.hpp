/* The event of shm/wait.c, and the lock of shm/lock.c that waits on one. */
#pragma once

#include "tests/models/atomics.hpp"

/*
 * The waker has no fence, so it and a sleeper can miss each other. What is shown is that this costs
 * the first, short nap and no more: here every later nap lasts for ever, so that a miss which
 * outlives the first is a deadlock. The one assumption is that a store reaches all processors
 * within that nap's millisecond, which a fence on all threads stands for.
 *
 * The weakening "first_nap" makes that nap endless too, and shows that the miss is real.
 */
struct event {
    static constexpr uint64_t SLEEPERS = 1;
    word state;

    struct waiter {
        uint64_t armed_word = 0;
        bool is_first_nap = false;
    };

    /* event_signal() and event_wake() */
    void signal()
    {
        if (!(load_relaxed(state) & SLEEPERS))
            return;
        uint64_t seen = load_relaxed(state);

        if ((seen & SLEEPERS) && cas(state, seen, seen + 1, ""))
            state.wake(rl::ctx(), INT32_MAX, $);
    }

    void nap(waiter &self)
    {
        bool is_timed = self.is_first_nap && !weakened("first_nap");

        /* The kernel compares the newest value, and nothing comes between that and the sleep. */
        rl::ctx().sched();
        if (state.debug_value() != self.armed_word) {
            let_others_run();
        } else if (state.wait(rl::ctx(), is_timed, false, $) == rl::unpark_reason_timeout) {
            rl::systemwide_fence($);
            self.is_first_nap = false;
        }
    }

    /* sleep_on(). The caller looks at its condition between calls. */
    void pause(waiter &self)
    {
        bool is_first_arming = !self.armed_word;

        if (!is_first_arming && load_relaxed(state) == self.armed_word) {
            nap(self);
            return;
        }
        self.armed_word = state.fetch_or(SLEEPERS, rl::mo_seq_cst, $) | SLEEPERS; /* arm() */
        self.is_first_nap = is_first_arming || !weakened("nap_after_rearming");
    }
};

/* Two wakers and two sleepers share an event, so that each is also woken in vain. */
struct event_naps : rl::test_suite<event_naps, 4> {
    event changed;
    word ready[2];

    void thread(unsigned index)
    {
        event::waiter waiter;

        if (index < 2) {
            store_release(ready[index], 1, "");
            changed.signal();
            return;
        }
        while (!load_acquire(ready[index - 2], ""))
            changed.pause(waiter);
    }
};

/*
 * Sleepers of one topic. Items come by a swap, and the look for sleepers is ordered after it, as in
 * event_signal_in_order(). So no nap ends here, and any lost wake is a deadlock.
 */
struct baton_passes : rl::test_suite<baton_passes, 4> {
    static constexpr uint64_t SLEEPERS = 1, WAKE = 2;
    word state, items;

    /* wake_sleepers() */
    void signal(int count)
    {
        for (uint64_t seen; (seen = load_seq_cst(state, "")) & SLEEPERS;) {
            if (cas(state, seen, seen - SLEEPERS + WAKE, "")) {
                state.wake(rl::ctx(), count, $);
                return;
            }
        }
    }

    uint64_t arm()
    {
        return state.fetch_or(SLEEPERS, rl::mo_seq_cst, $) | SLEEPERS;
    }

    bool take()
    {
        for (uint64_t seen; (seen = load_seq_cst(items, ""));)
            if (cas(items, seen, seen - 1, ""))
                return true;
        return false;
    }

    void take_one()
    {
        uint64_t armed_word = 0;
        bool has_baton = false;

        while (!take()) {
            rl::ctx().sched();
            if (!armed_word || state.debug_value() != armed_word) {
                armed_word = arm();
            } else {
                state.wait(rl::ctx(), false, false, $);
                has_baton = true;
            }
        }
        /* wait_leave() and wait_pass_baton() */
        if (has_baton && !weakened("leave"))
            arm();
        if (has_baton && load_seq_cst(items, "") && !weakened("pass"))
            signal(2);
    }

    void thread(unsigned index)
    {
        for (int i = 0; !index && i < 3; i++) {
            items.fetch_add(1, rl::mo_seq_cst, $);
            signal(1);
        }
        if (index)
            take_one();
    }
};

/* Each holder sees what the last one wrote, and nobody sleeps for ever. */
struct lock_turns : rl::test_suite<lock_turns, 3> {
    word lock; /* {holder, acquisitions} */
    event released;
    rl::var<int> guarded;

    void lock_acquire(uint64_t self)
    {
        event::waiter waiter;

        for (;;) {
            uint64_t seen = load_relaxed(lock);

            if (first_of(seen))
                released.pause(waiter);
            else if (cas(lock, seen, pair(self, second_of(seen) + 1), "take"))
                return;
        }
    }

    void lock_release()
    {
        store_release(lock, pair(0, second_of(load_relaxed(lock))), "release");
        released.signal();
    }

    void before()
    {
        guarded($) = 0;
    }

    void thread(unsigned index)
    {
        lock_acquire(index + 1);
        guarded($) += 1;
        lock_release();
    }

    void after()
    {
        RL_ASSERT(guarded($) == 3);
    }
};
