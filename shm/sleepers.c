/*
 * The table of sleepers.
 *
 * Layout: records of a state, {version:32, peer:30, written:1, spare:1}, and contents that are read
 * under it as under a sequence lock. A thread takes one just before each futex sleep, near a place
 * that its peer's slot picks, and gives it back just after. So only those who sleep anyway pay.
 *
 * Nothing depends on it: a thread that finds no record free sleeps unseen. A death leaves a record
 * that names the dead, which counts as free once that peer has been recovered.
 */
#include "shm/sleepers.h"

#include "shm/peer.h"

#define WRITTEN 2U
#define TRIES 64
#define SPREAD 9 /* records between the first choices of neighbouring peers; odd */

_Static_assert(sizeof(struct sleep) == sizeof(((struct sleeper *)0)->words), "it fills a record");

static shoal_peer sleeper_peer(uint64_t state)
{
    return (uint32_t)state >> 2;
}

static uint64_t next_state(uint64_t state, shoal_peer peer)
{
    return ((state >> 32) + 1) << 32 | (uint64_t)peer << 2;
}

struct sleeper *sleeper_enter(shoal_domain *domain, const struct wait_cause *cause, uint64_t since)
{
    struct sleep sleep = {since, cause->object, cause->peer, 0, "", ""};

    memcpy(sleep.what, cause->what, strnlen(cause->what, sizeof(sleep.what) - 1));
    if ((sleep.key_size = (uint32_t)min_u64(cause->key_size, sizeof(sleep.key))))
        memcpy(sleep.key, cause->key, sleep.key_size);
    for (uint32_t i = 0; i < TRIES; i++) {
        struct sleeper *sleeper =
            &domain->segment->sleepers[(peer_slot(domain->self) * SPREAD + i) % SLEEPERS];
        uint64_t state = load_relaxed(&sleeper->state), mine = next_state(state, domain->self);

        if (peer_registered(domain, sleeper_peer(state)) || !cas64(&sleeper->state, state, mine))
            continue;
        words_write(sleeper->words, &sleep, ARRAY_SIZE(sleeper->words));
        store_release(&sleeper->state, mine | WRITTEN); /* pairs with sleeper_read() */
        return sleeper;
    }
    return NULL;
}

void sleeper_leave(struct sleeper *sleeper)
{
    if (sleeper) /* The release pairs with the swap in sleeper_enter(). */
        store_release(&sleeper->state, next_state(load_relaxed(&sleeper->state), 0));
}

shoal_peer sleeper_read(const shoal_domain *domain, uint32_t index, struct sleep *sleep)
{
    const struct sleeper *sleeper = &domain->segment->sleepers[index];
    uint64_t state = load_acquire(&sleeper->state);

    if (!(state & WRITTEN))
        return 0;
    words_read(sleep, sleeper->words, ARRAY_SIZE(sleeper->words));
    sleep->what[sizeof(sleep->what) - 1] = '\0';
    sleep->key_size = (uint32_t)min_u64(sleep->key_size, sizeof(sleep->key));
    return load_relaxed(&sleeper->state) == state ? sleeper_peer(state) : 0;
}
