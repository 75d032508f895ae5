/*
 * Every sleep is bounded, and each that runs out costs tens of microseconds. So that a crowd of
 * idle waiters costs no more than a few, they take turns: each books the next free time in a rota,
 * and sleeps until then if that is longer than its usual nap. While the crowd lasts, someone is
 * always about to wake, and does the domain's chores.
 *
 * What a waiter learns only by looking, such as a death or a deletion, would reach it late. So
 * whoever knows of it rouses those who doze, and finds them through their sleepers' records.
 *
 * One who is awake just then, perhaps to do that very recovery, learns of it from a count.
 *
 * Layout: the time of the last turn booked, the count of rouses, and beside each record the event
 * that it dozes on. All are hints. A rouser's death, or a rouse between a waiter's look at the
 * count and its entry into the kernel, costs at most one doze.
 */
#include "shm/doze.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TURN_SPACING (16 * MILLISECOND)
#define LONGEST_DOZE (3 * SECOND)

uint64_t doze_take_turn(shoal_domain *domain, uint64_t now, uint64_t most)
{
    _Atomic uint64_t *last_turn = &domain->segment->dozes.last_turn;
    uint64_t last = load_relaxed(last_turn), ahead;

    most = min_u64(most, LONGEST_DOZE);
    do {
        /* A turn that is too far off to be true was booked in another time namespace. */
        ahead = (last - now < 2 * LONGEST_DOZE ? last - now : 0) + TURN_SPACING;
    } while (ahead <= most && !atomic_compare_exchange_weak(last_turn, &last, now + ahead));
    return now + max_u64(min_u64(ahead, most), LONGEST_NAP);
}

void doze_note(shoal_domain *domain, const struct sleeper *sleeper, const struct event *event)
{
    struct segment *segment = domain->segment;
    _Atomic uint64_t *note = &segment->dozes.events[sleeper - segment->sleepers];
    uint64_t offset = event ? (uint64_t)((const uint8_t *)event - (uint8_t *)segment) : 0;

    if (load_relaxed(note) != offset)
        store_relaxed(note, offset);
    if (event)
        fence_full(); /* either rouse() finds the note, or the waiter its count */
}

/* A wait that is on no object may be on several. */
static bool concerns(const struct sleep *sleep, const struct wait_cause *news)
{
    return !news || (news->peer && sleep->peer == news->peer) ||
           sleep->object.index == news->object.index || sleep->object.index == NO_OBJECT.index;
}

/* It writes nothing to an event, whose object may be gone by now. */
static void rouse(const shoal_domain *domain, const struct wait_cause *news)
{
    struct doze_table *table = &domain->segment->dozes;

    atomic_fetch_add(&table->rousings, 1);
    fence_full(); /* against the one in doze_note() */
    /* Nobody dozes beyond the last turn. */
    if (load_relaxed(&table->last_turn) < clock_now() + LONGEST_NAP)
        return;
    for (uint32_t index = 0; index < SLEEPERS; index++) {
        uint64_t offset = load_relaxed(&table->events[index]);
        struct sleep sleep;

        if (offset && sleeper_read(domain, index, &sleep) && concerns(&sleep, news))
            syscall(SYS_futex, domain_at(domain, offset), FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
}

void doze_rouse_all(const shoal_domain *domain)
{
    rouse(domain, NULL);
}

void doze_rouse(const shoal_domain *domain, shoal_peer peer, struct name_id object)
{
    rouse(domain, &(struct wait_cause){.peer = peer, .object = object});
}
