/* Reading without a lock what another may be rewriting, and checking afterwards. */
#pragma once

#include "tests/models/atomics.hpp"

/*
 * ipc/object/directory.c and shm/names.c: an entry's kind, name and body are all of one life.
 *
 * The second looks at the state only acquire, where the C code's are seq_cst. Arm lets earlier
 * loads pass either kind, but Relacy does not for seq_cst, and the fences would go untested.
 */
struct directory_entry : rl::test_suite<directory_entry, 3> {
    enum : uint64_t {
        FREE,
        BUILDING,
        LIVE,
        DELETING,
        GENERATION
    };
    word state, kind, name, body; /* each life writes its generation in the last three */

    /* claim() and names_publish(). Creators take turns under the directory's lock. */
    void create(uint64_t generation)
    {
        while (load_seq_cst(state, "") != (generation - 1) * GENERATION + FREE)
            let_others_run();
        fence_release("name_write");
        store_relaxed(name, generation);
        store_relaxed(kind, generation);
        store_seq_cst(state, generation * GENERATION + BUILDING, "");
        store_release(body, generation, "");
        store_seq_cst(state, generation * GENERATION + LIVE, "publish");
    }

    /* names_unpublish() and free_entry() */
    void destroy(uint64_t generation)
    {
        cas(state, generation * GENERATION + LIVE, generation * GENERATION + DELETING, "");
        cas(state, generation * GENERATION + DELETING, generation * GENERATION + FREE, "");
    }

    /* Returns the generation, or 0. */
    uint64_t read_entry()
    {
        uint64_t first = load_seq_cst(state, "first_look"), generation = first / GENERATION;

        if (first % GENERATION < LIVE)
            return 0;
        uint64_t its_kind = load_relaxed(kind), its_body = load_relaxed(body);

        fence_acquire("entry_read");
        uint64_t second = load_acquire(state, "");

        if (second / GENERATION != generation || second % GENERATION < LIVE)
            return 0;
        RL_ASSERT(its_kind == generation && its_body == generation);
        return generation;
    }

    void object_read_name(uint64_t generation)
    {
        uint64_t its_name = load_relaxed(name);

        fence_acquire("name_read");
        if (load_acquire(state, "") == generation * GENERATION + LIVE)
            RL_ASSERT(its_name == generation);
    }

    void thread(unsigned index)
    {
        if (index == 0) {
            create(1);
            destroy(1);
        } else if (index == 1) {
            create(2);
        } else {
            for (int tries = 0; tries < 3; tries++)
                if (uint64_t generation = read_entry())
                    object_read_name(generation);
        }
    }
};

/*
 * ipc/rendezvous/table.c: a lookup binds a key only to a generation that has that key, and a cell
 * that passes binding_confirm() is of that generation. One channel gets the keys 1, 2 and 3 in
 * turn, each in the generation of its number.
 */
struct bucket_lookup : rl::test_suite<bucket_lookup, 2> {
    static constexpr uint64_t LAST_KEY = 3, SEALED = 0;
    word bucket; /* {version, listed} */
    word generation, key, start;
    word cell; /* SEALED, or the generation that it is open for */

    void rekey_and_list(uint64_t next)
    {
        uint64_t version = 2 * next - 3;

        cas(cell, next - 1, SEALED, "");                         /* cell_seal() */
        cas(bucket, pair(version, 1), pair(version + 1, 0), ""); /* unlist() */
        fence_release("rekey");
        store_relaxed(generation, next);
        store_relaxed(key, next);
        cas(cell, SEALED, next, "unseal"); /* cell_clear() */
        store_release(start, next, "");
        cas(bucket, pair(version + 1, 0), pair(version + 2, 1), "list");
    }

    /* Returns the generation, or 0. */
    uint64_t look_up(uint64_t wanted)
    {
        for (;;) {
            uint64_t version = first_of(load_acquire(bucket, "bucket_read")), bound = 0, from = 0;

            if (second_of(load_acquire(bucket, "bucket_read")) && load_relaxed(key) == wanted) {
                from = load_acquire(start, ""); /* bind_to() */
                bound = load_relaxed(generation);
            }
            fence_acquire("look_up");
            if (first_of(load_relaxed(bucket)) == version) {
                RL_ASSERT(!bound || (bound == wanted && from == wanted));
                return bound;
            }
        }
    }

    void use(uint64_t wanted)
    {
        uint64_t bound = look_up(wanted), seen = load_acquire(cell, "cell_look");

        if (bound && load_relaxed(generation) == bound && seen != SEALED) /* binding_confirm() */
            RL_ASSERT(seen == wanted);
    }

    void before()
    {
        store_relaxed(bucket, pair(1, 1));
        for (word *field : {&generation, &key, &start, &cell})
            store_relaxed(*field, 1);
    }

    void thread(unsigned index)
    {
        for (uint64_t next = index ? 1 : 2; next <= LAST_KEY; next++)
            index ? use(next) : rekey_and_list(next);
    }
};
