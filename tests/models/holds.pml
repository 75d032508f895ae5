/*
 * One block's holds: retain, release, the idle test, and their recovery (alloc/hold.c, block.c and
 * cache.h).
 *
 * Checked: the block is never idle, reused or retired while anyone has a handle to it; a retain
 * from another's hold gets the same tensor or fails; and in the end the block is idle, or, if it
 * was an orphan, retired.
 *
 * Left out: the growth of the list of extra holds, as one that is not linked yet is as good as one
 * that is NONE; and the heap's lock, without which the model only has more schedules.
 */

#include "peers.pml"
#include "hold_word.pml"

#define HOLDS 4 /* the first, and the extra ones in the order of their list */
#define SHARED 1

short hold[HOLDS];
byte sharing;
bool vacant;

byte truth_handles; /* the set of holds that a user has been given */
byte truth_tensor;  /* counts the tensors that the block has had */

#define LOCALS byte lost, mine, made, seen, i; bool ok; short word

inline forget()
{
    made = 0; seen = 0; i = 0; ok = false; word = 0
}

#define IDLE (STATE(hold[0]) == NONE && !(sharing & SHARED))
#define NEVER_IDLE_WHILE_HELD assert(truth_handles == 0 || !IDLE)
#define FIRST_HANDLE REF(0, 1)

/* Sets `ok` if this call made the block idle. `seen` is the sharing word. */
inline finish_sharing()
{
    atomic { i = 0; ok = true };
    do
    :: ok && i < HOLDS -> STEP(ok = STATE(hold[i]) == NONE; i++)
    :: else -> break
    od;
    if
    :: ok ->
        STEP(ok = sharing == seen;
             sharing = (ok -> seen + 1 : sharing);
             NEVER_IDLE_WHILE_HELD)
    :: else
    fi;
    atomic { i = 0; seen = 0 }
}

/* block_is_idle(), then hold_claim(). Sets `made`, or leaves it 0. */
inline claim_if_idle()
{
#ifdef IDLE_TEST_REVERSED
    STEP(ok = !(sharing & SHARED));
    STEP(word = hold[0]; ok = ok && STATE(word) == NONE && !vacant);
#else
    STEP(word = hold[0]);
    STEP(ok = STATE(word) == NONE && !(sharing & SHARED) && !vacant);
#endif
#ifdef BUSY_BEFORE_HOLDER
#define CLAIMER 0
#else
#define CLAIMER me
#endif
    if
    :: ok ->
        STEP(if
             :: hold[0] == word ->
                 assert(truth_handles == 0);
                 truth_tensor++;
                 hold[0] = WORD(VERSION(word) + 1, CLAIMER, HELD);
                 made = REF(0, VERSION(word) + 1)
             :: else
             fi)
    :: else
    fi;
#ifdef BUSY_BEFORE_HOLDER
    STEP(hold[0] = (made != 0 -> MINE(made, HELD) : hold[0]));
#endif
    atomic { word = 0; ok = false }
}

inline hold_end(ref)
{
    STEP(assert(hold[REF_NUMBER(ref)] == MINE(ref, HELD));
         hold[REF_NUMBER(ref)] = ENDED(hold[REF_NUMBER(ref)]);
         truth_handles = truth_handles & ~BIT(REF_NUMBER(ref));
         ref = 0;
         NEVER_IDLE_WHILE_HELD)
}

/* Sets `ok` if the block is idle, unless that is another's to find. */
inline settle_sharing()
{
    STEP(seen = sharing);
    if
    :: seen & SHARED -> finish_sharing()
    :: else -> atomic { seen = 0; ok = true }
    fi
}

inline vacate()
{
    claim_if_idle();
    if
    :: made != 0 ->
        STEP(vacant = true);
        hold_end(made);
#ifndef VACATE_LEAVES_SHARED
        settle_sharing()
#endif
    :: else
    fi
}

inline block_released()
{
#ifdef ORPHAN
    vacate(); /* retire_orphan() */
#endif
    ok = false
}

inline hold_release(handle)
{
    hold_end(handle);
    settle_sharing();
    if
    :: ok -> block_released()
    :: else
    fi
}

/* claim_extra(), which may come upon any free one first. */
inline install_extra()
{
    if
    :: atomic {
            if
            :: STATE(hold[1]) == NONE -> i = 1
            :: STATE(hold[2]) == NONE -> i = 2
            :: STATE(hold[1]) != NONE && STATE(hold[2]) != NONE -> i = 3
            fi;
            assert(STATE(hold[i]) == NONE);
            hold[i] = WORD(VERSION(hold[i]) + 1, me, HELD);
            made = REF(i, VERSION(hold[i]));
            i = 0
        }
    :: MAY_DIE
    fi
}

inline mark_shared()
{
#ifdef RETAIN_WITHOUT_BUMP
    STEP(sharing = sharing | SHARED)
#else
    STEP(sharing = (sharing + 2) | SHARED)
#endif
}

/* Sets `made`, unless the source has gone. */
inline hold_retain(source)
{
#ifdef RETAIN_BUMPS_FIRST
    mark_shared();
    install_extra();
#else
    install_extra();
    mark_shared();
#endif
    STEP(word = hold[REF_NUMBER(source)]; /* hold_is_live() */
#ifdef RETAIN_TRUSTS_SOURCE
         ok = true;
#else
         ok = VERSION(word) == REF_VERSION(source) && STATE(word) != NONE;
#endif
         word = 0;
         if
         :: ok ->
             assert(truth_tensor == 0);
             truth_handles = truth_handles | BIT(REF_NUMBER(made));
             NEVER_IDLE_WHILE_HELD
         :: else
         fi);
    if
    :: ok -> ok = false
    :: else -> hold_release(made)
    fi
}

/* holds_recover(), then heap_sweep_peer(). */
inline recover_peer()
{
    do
    :: i < HOLDS ->
        STEP(word = (SAME_PEER(PEER(hold[i]), lost) -> hold[i] : 0));
        if
        :: word != 0 ->
            STEP(if
                 :: hold[i] == word ->
                     hold[i] = ENDED(word);
                     truth_handles = truth_handles & ~BIT(i);
                     NEVER_IDLE_WHILE_HELD
                 :: else
                 fi;
                 word = 0)
        :: else
        fi;
        i++
    :: else -> break
    od;
#ifndef RECOVERY_LEAVES_SHARED
    STEP(seen = sharing);
    if
    :: seen & SHARED -> finish_sharing()
    :: else
    fi;
#endif
#ifndef RECOVERY_KEEPS_QUIET
    if
    :: ok -> block_released()
    :: else
    fi;
#endif
    atomic { forget() };
#ifdef ORPHAN
    STEP(ok = (unrecovered & BIT(lost)) != 0);
    if
    :: ok -> vacate() /* sweep() */
    :: else
    fi
#endif
}

inline trade_mine_for_made()
{
    atomic { given_up = mine; mine = made; made = 0 };
    if
    :: given_up != 0 -> hold_release(given_up)
    :: else
    fi
}

/* Goes from hold to hold, so that it can slip in behind another's scan. */
proctype holder(byte me)
{
    LOCALS;
    byte given_up;

    mine = FIRST_HANDLE;
    hold_retain(mine); trade_mine_for_made();
#ifdef HOPS
    hold_retain(mine); trade_mine_for_made();
#endif
    hold_release(mine);
    END
}

/* pin_listed(): retains from a hold that is not its own, and may be long gone. */
proctype pinner(byte me)
{
    LOCALS;

    hold_retain(FIRST_HANDLE);
    if
    :: made != 0 -> hold_release(made)
    :: else
    fi;
    END
}

/* warm_claim() */
proctype owner(byte me)
{
    LOCALS;

    claim_if_idle();
    if
    :: made != 0 -> STEP(truth_handles = BIT(0)); hold_release(made)
    :: else
    fi;
    END
}

proctype rescuer(byte me)
{
    LOCALS;
    rescue();
    END
}

init
{
    LOCALS;
    byte me = SURVIVOR;

    atomic {
        hold[0] = WORD(1, 1, HELD);
        truth_handles = BIT(0);
        run holder(1);
#if defined(REUSE)
        running = 3; run pinner(2); run owner(3)
#elif defined(RESCUE)
        running = 3; run pinner(2); run rescuer(3)
#elif defined(RESCUERS)
        /* The dead peer had nothing to do with this block. */
        dead = BIT(NEWCOMER); unrecovered = dead;
        running = 3; run rescuer(2); run rescuer(3)
#endif
    }
    atomic {
        running == 0;
        rescue_all();
        for (i : 0 .. HOLDS - 1) {
            assert(STATE(hold[i]) == NONE)
        }
        assert(IDLE);
#ifdef ORPHAN
        assert(vacant)
#endif
    }
gone:
}
