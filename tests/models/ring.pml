/*
 * The MPMC ring of tensors, their holds, and the recovery of both: ipc/ring/cells.h, mpmc.c and
 * alloc/hold.c.
 *
 * Checked: only published tensors are taken, each once and in the ring's order; recovery ends no
 * hold that is queued or that a live peer has; "full" and "empty" are true when they are seen; and
 * in the end every published tensor has been taken, no hold is left, and the ring still works.
 *
 * Left out: extra holds (holds.pml), and waiting, which only repeats these calls.
 */

#include "peers.pml"
#include "hold_word.pml"

#define HOLDS 2
#define HINT_STRIDE 2

short hold[HOLDS];
byte cell_position[CAPACITY];
bool cell_full[CAPACITY];
byte cell_payload[CAPACITY];
byte tail_hint, head_hint;

byte truth_filled, truth_taken, truth_cleared;
byte truth_place[HOLDS]; /* 1 + the position at which it is queued; 0: it is not */

#define LOCALS                                                             \
    byte lost, mine, tail, head, position, seen, payload, steps, i; bool is_full, ok; short word

inline forget()
{
    position = 0; seen = 0; payload = 0; steps = 0; i = 0; is_full = false; word = 0
}

#define AT(position) ((position) % CAPACITY)
#define CONTROL_IS_AS_SEEN (cell_position[AT(seen)] == seen && cell_full[AT(seen)] == is_full)
#define TAKEABLE(word, ref) (VERSION(word) == REF_VERSION(ref) && STATE(word) >= OFFERED)

#ifdef NO_VERSION_BUMP
#define TRANSFER 0
#else
#define TRANSFER 1
#endif

/* cells_look() is these two loads. The payload matters only in the cell where a search ends. */
#define LOAD_CONTROL seen = cell_position[AT(position)]; is_full = cell_full[AT(position)]
#define LOAD_PAYLOAD payload = cell_payload[AT(seen)]; position = 0; steps = 0

inline sighting_holds()
{
#ifdef NO_SECOND_LOOK
    ok = true
#else
    STEP(ok = CONTROL_IS_AS_SEEN)
#endif
}

inline cells_find_tail()
{
    position = tail;
    do
    :: STEP(LOAD_CONTROL; steps = (steps + 1) % HINT_STRIDE;
            assert(position <= truth_filled);
            assert(seen >= position || (is_full && truth_filled - truth_cleared == CAPACITY)));
        if
        :: seen > position -> STEP(position = MAX(seen + 1 - CAPACITY, tail_hint))
        :: seen < position || (seen == position && !is_full) -> break
        :: seen == position && is_full && steps != 0 -> position++
        :: else -> STEP(position = MAX(position + 1, tail_hint))
        fi
    od;
    STEP(LOAD_PAYLOAD)
}

inline cells_find_head()
{
    position = head;
    do
    :: STEP(LOAD_CONTROL; steps = (steps + 1) % HINT_STRIDE;
            assert(seen > position || is_full || truth_taken == truth_filled));
        if
        :: seen <= position -> break
        :: seen == position + CAPACITY && steps != 0 -> position++
        :: else -> STEP(position = MAX(seen + 1 - CAPACITY, head_hint))
        fi
    od;
    head = seen;
    if
    :: is_full -> STEP(LOAD_PAYLOAD)
    :: else
    fi
}

inline cell_clear()
{
    STEP(if
         :: CONTROL_IS_AS_SEEN ->
             assert(seen == truth_cleared && seen < truth_taken);
             truth_cleared++;
             cell_position[AT(seen)] = seen + CAPACITY;
             cell_full[AT(seen)] = false
         :: else
         fi)
}

inline cells_advance(cursor, hint)
{
    cursor = seen + 1;
    if
    :: cursor % HINT_STRIDE == 0 -> STEP(hint = cursor)
    :: else
    fi
}

/* warm_claim(), as one step: holds.pml has its parts. Sets `mine`, if a block is idle. */
inline allocate()
{
    STEP(i = (STATE(hold[0]) == NONE -> 0 : 1);
         if
         :: STATE(hold[i]) == NONE ->
             hold[i] = WORD(VERSION(hold[i]) + 1, me, HELD);
             mine = REF(i, VERSION(hold[i]))
         :: else
         fi;
         i = 0)
}

/* hold_offer() and hold_withdraw(), whose swaps must not fail. */
inline change_mine(from, to)
{
    STEP(assert(hold[REF_NUMBER(mine)] == MINE(mine, from));
         hold[REF_NUMBER(mine)] = MINE(mine, to))
}

inline hold_release()
{
    if
    :: mine != 0 ->
        STEP(assert(hold[REF_NUMBER(mine)] == MINE(mine, HELD));
             hold[REF_NUMBER(mine)] = ENDED(hold[REF_NUMBER(mine)]);
             mine = 0)
    :: else
    fi
}

/* Sets `ok` if the tensor is published. */
inline push_word()
{
    do
    :: cells_find_tail();
        if
        :: is_full -> /* cell_clear_if_taken() */
            tail = seen + CAPACITY;
            sighting_holds();
            if
            :: ok ->
                STEP(ok = !TAKEABLE(hold[REF_NUMBER(payload)], payload));
                if
                :: ok -> cell_clear()
                :: else -> break
                fi
            :: else
            fi
        :: else -> /* cell_fill() */
            tail = seen;
            STEP(ok = CONTROL_IS_AS_SEEN && cell_payload[AT(seen)] == payload;
                 if
                 :: ok ->
                     assert(seen == truth_filled);
                     truth_filled++;
                     truth_place[REF_NUMBER(mine)] = truth_filled;
                     cell_full[AT(seen)] = true;
                     cell_payload[AT(seen)] = mine
                 :: else
                 fi);
            if
            :: ok -> cells_advance(tail, tail_hint); break
            :: else
            fi
        fi
    od
}

/* send_one() with a timeout of 0. What finds no room is released. */
inline send()
{
    if
    :: mine != 0 ->
#ifdef PUBLISH_BEFORE_OFFER
        push_word();
        change_mine(HELD, OFFERED);
#else
        change_mine(HELD, OFFERED);
        push_word();
#endif
        if
        :: ok -> atomic { mine = 0; ok = false; forget() }
        :: else -> atomic { forget() }; change_mine(OFFERED, HELD); hold_release()
        fi
    :: else
    fi
}

/* Its loop of swaps amounts to one, since only a change to a word that is not takeable ends it. */
inline hold_take()
{
    STEP(i = REF_NUMBER(payload);
         if
         :: TAKEABLE(hold[i], payload) ->
             assert(truth_place[i] == truth_taken + 1 && seen == truth_taken);
             truth_taken++;
             truth_place[i] = 0;
             hold[i] = WORD(REF_VERSION(payload) + TRANSFER, me, HELD);
             mine = REF(i, VERSION(hold[i]))
         :: else
         fi;
         i = 0; payload = 0)
}

/* Sets `mine`, unless the ring is empty. */
inline pop_tensor()
{
    do
    :: cells_find_head();
        if
        :: is_full
        :: else -> break
        fi;
        sighting_holds(); /* cell_take() */
        if
#if defined(CLEAR_BEFORE_TAKE)
        :: ok -> cell_clear(); hold_take()
#elif defined(ONLY_TAKER_CLEARS)
        :: ok -> hold_take(); if :: mine != 0 -> cell_clear() :: else fi
#else
        :: ok -> hold_take(); cell_clear()
#endif
        :: else
        fi;
        if
        :: mine != 0 -> cells_advance(head, head_hint); break
        :: else
        fi
    od;
    atomic { ok = false; forget() }
}

/* settle_object(): cells_each_full() with hold_settle(). */
inline settle_ring()
{
#ifdef SCAN_BETWEEN_HINTS
    STEP(position = head_hint);
    STEP(i = tail_hint);
#else
    i = CAPACITY;
#endif
    do
    :: position < i ->
        STEP(LOAD_CONTROL; position++);
        if
        :: is_full -> STEP(payload = cell_payload[AT(seen)]); sighting_holds()
        :: else -> ok = false
        fi;
        if
        :: ok ->
            STEP(if
                 :: hold[REF_NUMBER(payload)] == WORD(REF_VERSION(payload), lost, OFFERED) ->
                     hold[REF_NUMBER(payload)] = WORD(REF_VERSION(payload), 0, QUEUED)
                 :: else
                 fi)
        :: else
        fi;
        atomic { seen = 0; is_full = false; payload = 0; ok = false }
    :: else -> break
    od;
    atomic { forget() }
}

inline holds_recover()
{
    do
    :: i < HOLDS ->
        STEP(word = (SAME_PEER(PEER(hold[i]), lost) -> hold[i] : 0));
        if
        :: word != 0 ->
            STEP(if
                 :: hold[i] == word ->
                     assert(truth_place[i] == 0 && (dead & BIT(PEER(word))));
                     hold[i] = ENDED(word)
                 :: else
                 fi;
                 word = 0)
        :: else
        fi;
        i++
    :: else -> break
    od
}

/* objects_recover() */
inline recover_peer()
{
#ifndef NO_SETTLING
    settle_ring();
#endif
#ifndef NO_HOLD_RECOVERY
    holds_recover();
#endif
    skip
}

proctype sender(byte me)
{
    LOCALS;
    allocate(); send();
    allocate(); send();
    END
}

/* Sends again what it receives, which is what laps a stopped receiver with the same hold. */
proctype forwarder(byte me)
{
    LOCALS;
    pop_tensor(); send();
    END
}

proctype receiver(byte me)
{
    LOCALS;
    pop_tensor(); hold_release();
    END
}

proctype rescuer(byte me)
{
    LOCALS;
    rescue();
    END
}

proctype newcomer(byte me)
{
    LOCALS;
    join_after_recovery();
    pop_tensor(); hold_release();
    allocate(); send();
    END
}

init
{
    LOCALS;
    byte me = SURVIVOR;

    atomic {
        for (i : 0 .. CAPACITY - 1) {
            cell_position[i] = i
        }
        i = 0;
#if defined(TRAFFIC)
        running = 3; run sender(1); run forwarder(2); run receiver(3)
#elif defined(SENDERS)
        running = 3; run sender(1); run sender(2); run receiver(3)
#elif defined(RESCUE_IN_TRAFFIC)
        running = 3; run sender(1); run forwarder(2); run rescuer(3)
#elif defined(RESCUERS)
        running = 4; run sender(1); run rescuer(2); run rescuer(3); run newcomer(NEWCOMER)
#endif
    }
    atomic {
        running == 0;
        rescue_all();
        do
        :: pop_tensor();
            if
            :: mine != 0 -> hold_release()
            :: else -> break
            fi
        od;
        assert(truth_taken == truth_filled);
        assert(STATE(hold[0]) == NONE && STATE(hold[1]) == NONE);
        allocate(); send(); pop_tensor();
        assert(mine != 0)
    }
gone:
}
