/*
 * What the Promela models share: peers, death, and finding the dead (shm/peer.c).
 *
 * A STEP is one access to shared memory, and a peer may die before any of them. A stop needs no
 * modelling, since spin tries every schedule. Each peer's program is finite and never waits, so a
 * cycle among the states would be a peer that spins on another, and the search reports that too.
 * When all have ended, the survivor, which cannot die, recovers the dead and judges what is left.
 *
 * Variables named `truth_...` are no part of Shoal: they record what has happened, for assertions.
 */

#define SLOTS 4
#define SURVIVOR 4
#define NEWCOMER 5 /* the next in peer 1's slot */
#define BIT(n) (1 << (n))
#define MAX(a, b) ((a) > (b) -> (a) : (b))

#ifdef RECOVERY_MATCHES_SLOT
#define SAME_PEER(a, b) ((a) != 0 && (a) % SLOTS == (b) % SLOTS)
#else
#define SAME_PEER(a, b) ((a) == (b))
#endif

byte running;
byte deaths_left = DEATHS;
byte dead;        /* a set of peers, as is the next */
byte unrecovered; /* dead, and still in its slot */

#define MAY_DIE                                                                  \
    d_step { deaths_left > 0 && me != SURVIVOR ->                                \
             deaths_left--; dead = dead | BIT(me); unrecovered = unrecovered | BIT(me) }; \
    goto gone

#define STEP(...) if :: d_step { __VA_ARGS__ } :: MAY_DIE fi

/* Ends a program. A model's forget() clears the locals, so that the ended add no states. */
#define END STEP(skip); gone: atomic { forget(); lost = 0; running-- }

/* peer_sweep(): picks any dead peer, or 0. */
inline find_dead()
{
    atomic {
        if
        :: unrecovered & BIT(1) -> lost = 1
        :: unrecovered & BIT(2) -> lost = 2
        :: unrecovered & BIT(3) -> lost = 3
        :: unrecovered & BIT(NEWCOMER) -> lost = NEWCOMER
        :: else -> lost = 0
        fi
    }
}

/* recover(), around the model's own recover_peer(). */
inline rescue()
{
    find_dead();
    if
    :: lost != 0 ->
        recover_peer();
        STEP(unrecovered = unrecovered & ~BIT(lost); lost = 0; forget())
    :: else
    fi
}

inline rescue_all()
{
    do
    :: unrecovered != 0 -> rescue()
    :: else -> break
    od
}

/* peer_join(): a slot is reused only once its recovery has finished. */
inline join_after_recovery()
{
    if
    :: (dead & ~unrecovered) & BIT(1)
    :: else -> goto gone
    fi
}
