/*
 * The work queue's cursor and lease cells: ipc/workqueue/leases.h, leases.c and workqueue.c.
 *
 * Checked: an item has one holder at a time; a holder's acknowledgement or release succeeds, and a
 * stale lease's does not; END is given only when all is acknowledged; and in the end each item has
 * been acknowledged exactly once and every cell is free.
 *
 * Left out: windows, restores, leases that ride on messages, and the count that lets a taker skip
 * its look for returned leases.
 */

#include "peers.pml"

#define CELLS 2
#define ITEMS 2

#define FREE 0
#define CLAIMED 1
#define HELD 2
#define RETURNED 3

#define CONTROL(ticket, peer, state) ((ticket) * 32 + (peer) * 4 + (state))
#define TICKET(control) ((control) / 32)
#define PEER(control) ((control) / 4 % 8)
#define STATE(control) ((control) % 4)

#define STAMP(ticket, cell) ((ticket) * 4 + (cell) + 1)
#define STAMP_CELL(stamp) ((stamp) % 4 - 1)
#define STAMP_TICKET(stamp) ((stamp) / 4)

#ifdef TICKET_STAYS
#define NEXT_TICKET(control) TICKET(control)
#else
#define NEXT_TICKET(control) (TICKET(control) + 1)
#endif

short control[CELLS];
byte position[CELLS];
byte cursor, stamp;

byte truth_acknowledged; /* a set of items */
byte truth_holder[ITEMS];

/* `lease` is the control word of the cell that the peer has claimed or holds, or 0. */
#define LOCALS                                                                         \
    byte lost, cell, item, seen_cursor, seen_stamp, seen_item, i; short lease, seen; bool ok

inline forget()
{
    seen_cursor = 0; seen_stamp = 0; seen_item = 0; i = 0; seen = 0; ok = false
}

inline cursor_read()
{
    STEP(seen_cursor = cursor);
    STEP(seen_stamp = stamp)
}

inline lease_confirm()
{
    if
    :: seen_stamp != 0 ->
        STEP(seen = control[STAMP_CELL(seen_stamp)];
             seen = (STATE(seen) == CLAIMED && TICKET(seen) == STAMP_TICKET(seen_stamp) -> seen : 0));
        if
        :: seen != 0 ->
            STEP(if
                 :: control[STAMP_CELL(seen_stamp)] == seen ->
                     control[STAMP_CELL(seen_stamp)] = CONTROL(TICKET(seen), PEER(seen), HELD)
                 :: else
                 fi;
                 seen = 0)
        :: else
        fi
    :: else
    fi
}

/* It reads until the control word is the same twice, which amounts to one step. */
#define LEASE_READ seen = control[i]; seen_item = position[i]

#define HAND_OUT                                                            \
    assert(!(truth_acknowledged & BIT(item)));                              \
    assert(truth_holder[item] == 0 || (dead & BIT(truth_holder[item])));    \
    truth_holder[item] = me

inline take_returned()
{
    do
    :: i < CELLS ->
        STEP(LEASE_READ;
             if
             :: STATE(seen) == RETURNED && (lease == 0 || seen_item < item) ->
                 lease = seen; cell = i; item = seen_item
             :: else
             fi;
             seen = 0; seen_item = 0; i++)
    :: i == CELLS && lease == 0 -> break
    :: else -> /* lease_move() */
        STEP(if
             :: control[cell] == lease ->
                 lease = CONTROL(NEXT_TICKET(lease), me, HELD);
                 control[cell] = lease;
                 HAND_OUT
             :: else -> lease = 0; cell = 0; item = 0; i = 0
             fi);
        if
        :: lease != 0 -> break
        :: else
        fi
    od;
    i = 0
}

/* try_claim(), as one step for each cell. */
inline lease_claim_cell()
{
    do
    :: lease == 0 && i < CELLS ->
        STEP(if
             :: STATE(control[i]) == FREE ->
                 lease = CONTROL(NEXT_TICKET(control[i]), me, CLAIMED);
                 control[i] = lease;
                 cell = i
             :: else
             fi;
             i++)
    :: else -> break
    od;
    i = 0
}

inline take_fresh()
{
    do
    :: cursor_read();
        if
        :: seen_cursor == ITEMS -> break
        :: else -> lease_claim_cell()
        fi;
        if
        :: lease == 0 -> break
        :: else
        fi;
#ifndef CURSOR_BEFORE_POSITION
        STEP(position[cell] = seen_cursor);
#endif
#ifndef TAKER_SKIPS_CONFIRM
        lease_confirm();
#endif
        STEP(ok = cursor == seen_cursor && stamp == seen_stamp;
             if
             :: ok ->
                 item = cursor;
                 cursor++;
                 stamp = STAMP(TICKET(lease), cell);
                 lease = lease + HELD - CLAIMED;
                 HAND_OUT
             :: else
             fi;
             seen_cursor = 0);
        if
        :: ok ->
#ifdef CURSOR_BEFORE_POSITION
            STEP(position[cell] = item);
#endif
            break
        :: else
        fi
    od;
    if
    :: STATE(lease) == CLAIMED -> /* lease_unclaim() */
        STEP(assert(control[cell] == lease);
             control[cell] = CONTROL(TICKET(lease), 0, FREE);
             lease = 0; cell = 0)
    :: else
    fi;
    atomic { forget() }
}

/* Sets `lease`, `cell` and `item`, if there is something to take. */
inline try_take()
{
    take_returned();
    if
    :: lease == 0 -> take_fresh()
    :: else
    fi
}

/* shoal_workqueue_ack() for FREE, and shoal_workqueue_release() for RETURNED. */
inline give_up_lease(state)
{
    if
    :: lease != 0 ->
        /* move_unconfirmed(), or else the swap from HELD. */
        STEP(assert(control[cell] == lease || control[cell] == lease + CLAIMED - HELD);
             truth_holder[item] = 0;
             if
             :: state == FREE ->
                 truth_acknowledged = truth_acknowledged | BIT(item);
                 control[cell] = CONTROL(TICKET(lease), 0, FREE)
             :: else -> control[cell] = CONTROL(NEXT_TICKET(lease), 0, RETURNED)
             fi;
             lease = 0; cell = 0; item = 0)
    :: else
    fi
}

/* leases_survey(). Sets `ok` if the answer is SHOAL_END. */
inline diagnose()
{
    cursor_read();
#ifndef SURVEY_SKIPS_CONFIRM
    lease_confirm();
#endif
    ok = seen_cursor == ITEMS;
    do
    :: ok && i < CELLS -> STEP(LEASE_READ; ok = STATE(seen) < HELD || seen_item >= seen_cursor; i++)
    :: else -> break
    od;
    STEP(assert(!ok || truth_acknowledged == BIT(ITEMS) - 1))
}

/* leases_recover() */
inline recover_peer()
{
#ifndef RECOVERY_SKIPS_CONFIRM
    STEP(seen_stamp = stamp);
    lease_confirm();
    seen_stamp = 0;
#endif
    do
    :: i < CELLS ->
        STEP(seen = (SAME_PEER(PEER(control[i]), lost) -> control[i] : 0));
        if
        :: seen != 0 ->
            STEP(if
                 :: control[i] == seen && STATE(seen) == CLAIMED ->
                     control[i] = CONTROL(TICKET(seen), 0, FREE)
#ifndef RECOVERY_KEEPS_LEASES
                 :: control[i] == seen && STATE(seen) == HELD ->
                     control[i] = CONTROL(NEXT_TICKET(seen), 0, RETURNED)
#endif
                 :: else
                 fi;
                 seen = 0)
        :: else
        fi;
        i++
    :: else -> break
    od
}

/* Gives its first item back or finishes it, and keeps a copy of that lease. */
proctype worker(byte me)
{
    LOCALS;
    short stale;
    byte stale_cell;

    try_take();
    atomic { stale = lease; stale_cell = cell };
    if
    :: true -> give_up_lease(FREE)
    :: true -> give_up_lease(RETURNED)
    fi;
    try_take();
    STEP(assert(stale == 0 || control[stale_cell] != stale); stale = 0; stale_cell = 0);
    give_up_lease(FREE);
    END
}

proctype taker(byte me)
{
    LOCALS;

    if
    :: me == NEWCOMER -> join_after_recovery()
    :: else
    fi;
    try_take();
    give_up_lease(FREE);
    diagnose();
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
#if defined(TAKERS)
        running = 3; run worker(1); run taker(2); run rescuer(3)
#elif defined(RESCUERS)
        running = 4; run worker(1); run rescuer(2); run rescuer(3); run taker(NEWCOMER)
#endif
    }
    atomic {
        running == 0;
        rescue_all();
        do
        :: try_take();
            if
            :: lease != 0 -> give_up_lease(FREE)
            :: else -> break
            fi
        od;
        diagnose();
        assert(ok && STATE(control[0]) == FREE && STATE(control[1]) == FREE)
    }
gone:
}
