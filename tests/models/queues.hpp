/* Publishing through rings and holds. Functions have the names of those that they copy. */
#pragma once

#include <algorithm>

#include "tests/models/atomics.hpp"

/* ipc/ring/spsc.h: records arrive whole, and a slot is not rewritten while it is read. */
struct spsc_records : rl::test_suite<spsc_records, 2> {
    static constexpr uint64_t CAPACITY = 2, RECORDS = 5;
    word head, tail;
    rl::var<uint64_t> slots[CAPACITY];

    void produce()
    {
        for (uint64_t position = 0, limit = 0; position < RECORDS; position++) {
            while (position == limit &&
                   position == (limit = load_acquire(head, "head_look") + CAPACITY))
                let_others_run();
            slots[position % CAPACITY]($) = position + 1;
            store_release(tail, position + 1, "tail_move");
        }
    }

    void consume()
    {
        for (uint64_t position = 0, limit = 0; position < RECORDS; position++) {
            while (position == limit && position == (limit = load_acquire(tail, "tail_look")))
                let_others_run();
            RL_ASSERT(slots[position % CAPACITY]($) == position + 1);
            store_release(head, position + 1, "head_move");
        }
    }

    void before()
    {
        for (rl::var<uint64_t> &slot : slots)
            slot($) = 0;
    }

    void thread(unsigned index)
    {
        index ? consume() : produce();
    }
};

/* ipc/ring/cells.h, with a hint at every position. */
struct cells {
    static constexpr uint64_t CAPACITY = 2, MASK = CAPACITY - 1, FULL = 1;
    word array[CAPACITY], tail_hint, head_hint;

    struct sighting {
        uint64_t position, control, payload;

        bool is_full() const
        {
            return control & FULL;
        }
    };

    sighting look(uint64_t position)
    {
        uint64_t control = first_of(load_acquire(array[position & MASK], "cell_look"));

        return {control >> 2 | (position & MASK), control,
                second_of(load_acquire(array[position & MASK], "cell_look"))};
    }

    static uint64_t catch_up(const sighting &seen, word &hint)
    {
        return std::max(seen.position - MASK, load_acquire(hint, "hint_read"));
    }

    sighting find_tail(uint64_t position)
    {
        for (;;) {
            sighting seen = look(position);

            /* Otherwise a push would fill an earlier position, out of turn. */
            RL_ASSERT(seen.position >= position || seen.is_full());
            if (seen.position > position)
                position = catch_up(seen, tail_hint);
            else if (!seen.is_full() || seen.position < position)
                return seen;
            else
                position = std::max(position + 1, load_acquire(tail_hint, "hint_read"));
        }
    }

    sighting find_head(uint64_t position)
    {
        for (;;) {
            sighting seen = look(position);

            RL_ASSERT(seen.position >= position);
            if (seen.position == position)
                return seen;
            position = catch_up(seen, head_hint);
        }
    }

    /* push_word() */
    bool push(uint64_t payload, uint64_t &position)
    {
        for (;;) {
            sighting seen = find_tail(position);

            if (seen.is_full())
                return false;
            position = seen.position;
            if (cas(array[position & MASK], pair(seen.control, seen.payload),
                    pair(seen.control | FULL, payload), "cell_fill")) {
                store_release(tail_hint, position + 1, "hint_write");
                return true;
            }
        }
    }

    bool clear(const sighting &seen)
    {
        if (!cas(array[seen.position & MASK], pair(seen.control, seen.payload),
                 pair(seen.control - FULL + (CAPACITY << 2), seen.payload), "cell_clear"))
            return false;
        store_release(head_hint, seen.position + 1, "hint_write");
        return true;
    }
};

/* Whoever starts from a hint sees the cells before it as done: the assertions are in `cells`. */
struct mpmc_hints : rl::test_suite<mpmc_hints, 3> {
    cells queue;

    void thread(unsigned index)
    {
        for (unsigned round = 0; round < (index ? 1 : 3); round++) {
            uint64_t position = 0;

            queue.push(index, position);
            if (cells::sighting seen = queue.find_head(0); seen.is_full())
                queue.clear(seen);
        }
    }
};

/*
 * ipc/ring/mpmc.c: a wide record arrives whole, though its buffer is reused. A lone popper never
 * loses its swap, so its copy must not even race with the next writer.
 */
template <int POPPERS> struct mpmc_records : rl::test_suite<mpmc_records<POPPERS>, 2 + POPPERS> {
    static constexpr uint64_t BUFFERS = cells::CAPACITY + 1, FREE = 0, WRITING = 1, QUEUED = 2;
    static constexpr int TRIES = 3;
    cells queue;
    struct {
        word state, record;
        rl::var<uint64_t> plain_record;
    } buffers[BUFFERS];

    bool claim_buffer(uint64_t number)
    {
        uint64_t state = load_acquire(buffers[number].state, "");
        bool is_free =
            (state & 3) == QUEUED ? queue.look(state >> 2).position > state >> 2 : state == FREE;

        return is_free && cas(buffers[number].state, state, WRITING, "");
    }

    void push_wide(uint64_t record)
    {
        uint64_t number = 0, position = 0;

        while (number < BUFFERS && !claim_buffer(number))
            number++;
        if (number == BUFFERS)
            return;
        store_relaxed(buffers[number].record, record);
        buffers[number].plain_record($) = record;
        bool pushed = queue.push(record << 2 | number, position);

        store_release(buffers[number].state, pushed ? position << 2 | QUEUED : FREE, "buffer_end");
    }

    /* The payload carries the record too, to compare with. */
    void pop_record()
    {
        cells::sighting seen = queue.find_head(0);

        if (!seen.is_full())
            return;
        uint64_t record = load_relaxed(buffers[seen.payload & 3].record);

        if (POPPERS == 1)
            RL_ASSERT(buffers[seen.payload & 3].plain_record($) == record);
        if (queue.clear(seen))
            RL_ASSERT(record == seen.payload >> 2);
    }

    void before()
    {
        for (auto &buffer : buffers)
            buffer.plain_record($) = 0;
    }

    void thread(unsigned index)
    {
        for (int i = 1; i <= TRIES; i++)
            index < 2 ? push_wide(index * TRIES + i) : pop_record();
    }
};

/*
 * alloc/hold.c and cache.h: an owner fills a block and sends it. The receiver retains it, sends one
 * handle on, and both read it and release it. The owner writes to it again once it looks idle.
 */
struct hold_reuse : rl::test_suite<hold_reuse, 3> {
    enum : uint64_t {
        NONE,
        HELD,
        OFFERED,
        SHARED = 1,
        VERSION = 4,
        FIRST = 0,
        EXTRA = 1
    };
    word holds[2], sharing;
    word cell[2]; /* in which each hold is published, as its word */
    rl::var<int> data;

    static uint64_t next_life(uint64_t hold, uint64_t state)
    {
        return (hold / VERSION + 1) * VERSION + state;
    }

    uint64_t claim(int number, uint64_t idle)
    {
        return cas(holds[number], idle, next_life(idle, HELD), "") ? next_life(idle, HELD) : 0;
    }

    uint64_t warm_claim()
    {
        uint64_t hold = load_acquire(holds[FIRST], "");

        if (hold % VERSION != NONE || (load_seq_cst(sharing, "idle_test") & SHARED))
            return 0;
        return claim(FIRST, hold);
    }

    void send(int number, uint64_t held)
    {
        RL_ASSERT(cas(holds[number], held, held - HELD + OFFERED, "hand_over"));
        cas(cell[number], 0, held - HELD + OFFERED, "hand_over");
    }

    uint64_t receive(int number)
    {
        uint64_t offered;

        while (!(offered = load_acquire(cell[number], "cell_look")))
            let_others_run();
        /* hold_take() would pass over a word from before the offer, and the tensor would be lost.
         */
        RL_ASSERT(load_relaxed(holds[number]) == offered);
        RL_ASSERT(cas(holds[number], offered, next_life(offered, HELD), ""));
        return next_life(offered, HELD);
    }

    uint64_t retain()
    {
        uint64_t made = claim(EXTRA, NONE);

        sharing.fetch_add(2 + SHARED, rl::mo_seq_cst, $); /* mark_shared() */
        return made;
    }

    void release(int number, uint64_t held)
    {
        RL_ASSERT(cas(holds[number], held, next_life(held, NONE), "hold_end"));
        uint64_t seen = load_seq_cst(sharing, "");

        if (!(seen & SHARED))
            return;
        for (word &hold : holds) /* finish_sharing() */
            if (load_seq_cst(hold, "sharing_scan") % VERSION != NONE)
                return;
        cas(sharing, seen, seen + 1, "sharing_end");
    }

    void own()
    {
        uint64_t held = warm_claim();

        data($) = 1;
        send(FIRST, held);
        for (int tries = 0; tries < 4; tries++) {
            let_others_run();
            if (warm_claim())
                data($) = 2;
        }
    }

    void share()
    {
        uint64_t held = receive(FIRST);

        send(EXTRA, retain());
        RL_ASSERT(data($) == 1);
        release(FIRST, held);
    }

    void borrow()
    {
        uint64_t held = receive(EXTRA);

        RL_ASSERT(data($) == 1);
        release(EXTRA, held);
    }

    void before()
    {
        data($) = 0;
    }

    void thread(unsigned index)
    {
        if (index == 0)
            own();
        else if (index == 1)
            share();
        else
            borrow();
    }

    /* Of two who release at once, one must see the other, or the block is never idle again. */
    void after()
    {
        RL_ASSERT(!(load_relaxed(sharing) & SHARED));
    }
};
