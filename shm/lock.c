/*
 * The repairable lock.
 *
 * Layout: one word, {acquisitions:32, holder:32}, where a holder of 0 means free. Threads of one
 * peer exclude each other too.
 *
 * Taking it is one compare-and-swap, which also records who did. A waiter asks the kernel about the
 * holder, and swaps itself in for one that is dead; it is then told so, and repairs what the lock
 * guards. If it dies while repairing, the next one inherits in the same way. A stopped holder is
 * waited for, and a timeout names it.
 *
 * Unlike a robust mutex, it is never inherited while a thread of the holder can still run.
 */
#include "shm/lock.h"

#include "shm/peer.h"
#include "shm/wait.h"

#define ONE_ACQUISITION (UINT64_C(1) << 32)

static uint64_t without_holder(uint64_t word)
{
    return word - lock_holder(word);
}

/* Acquires what the release in lock_release() published. */
static bool take(shoal_domain *domain, struct lock *lock, uint64_t word)
{
    return cas64(&lock->word, word, without_holder(word) + ONE_ACQUISITION + domain->self);
}

static void name_the_holder(shoal_domain *domain, shoal_peer holder, const char *what)
{
    struct culprit culprit = peer_describe(domain, holder);

    error_timed_out("domain", domain->name, what, &culprit);
}

int lock_acquire(shoal_domain *domain, struct lock *lock, const char *what, uint64_t timeout)
{
    struct waiter waiter = waiter_for(domain, SHOAL_WAIT_ADAPTIVE, timeout);
    _Atomic uint64_t last_probe = 0;
    int rc = 0;

    waiter.last_probe = &last_probe;
    waiter.no_chores = true;
    for (;;) {
        uint64_t word = load_relaxed(&lock->word);
        shoal_peer holder = lock_holder(word);

        if (!holder || (rc == WAIT_PROBE && !peer_alive(domain, holder))) {
            if (take(domain, lock, word))
                return holder ? LOCK_INHERITED : 0;
        } else if ((rc = wait_pause_for(&waiter, &lock->released, what, holder)) < 0) {
            if (rc == SHOAL_TIMED_OUT && timeout)
                name_the_holder(domain, holder, what);
            return rc;
        }
    }
}

void lock_release(struct lock *lock)
{
    /* Pairs with take() and lock_version(). */
    store_release(&lock->word, without_holder(load_relaxed(&lock->word)));
    event_signal(&lock->released);
}

uint64_t lock_version(struct lock *lock)
{
    uint64_t word;

    /* The caller's reads so far come before this one, and its later reads after. */
    fence_acquire();
    word = load_acquire(&lock->word);
    return lock_holder(word) ? 0 : word + 1;
}
