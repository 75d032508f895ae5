/*
 * A rendezvous's take-over of a channel for a new key: ipc/rendezvous/table.c and rendezvous.c.
 *
 * Checked: a message goes only into a channel that is listed under its key, and only to a receiver
 * of that key; no key is listed twice; "empty" is true when it is seen; senders do not take a
 * channel from each other for ever; and in the end every message can be received, and every channel
 * can be taken over.
 *
 * Left out: holds (ring.pml). All keys fall into one bucket, and a channel has one cell.
 */

#include "peers.pml"

#define NO_CHANNEL 0 /* channels are numbered from 1 */
#define MOST_TAKE_OVERS 4 /* one for each send, the survivor's included */
#define RED 1
#define BLUE 2

#define EMPTY 0
#define FULL 1
#define SEALED 2
#define STATE(control) ((control) % 4)
#define NEXT_LAP(control) ((control) - STATE(control) + 4)

/* The bucket. Which way has which channel does not matter, so this is a set. */
byte version, listed;

byte generation[CHANNELS + 1], owner[CHANNELS + 1], key_of[CHANNELS + 1];
byte control[CHANNELS + 1], payload[CHANNELS + 1]; /* a message is its key */

byte truth_queued[3]; /* by key */

#define LOCALS                                                                              \
    byte lost, bound, bound_generation, mine, seal, seen, seen_version, seen_listed,        \
        seen_generation, i; bool ok

inline forget()
{
    bound = NO_CHANNEL; bound_generation = 0; mine = NO_CHANNEL; seal = 0; seen = 0;
    seen_version = 0; seen_listed = 0; seen_generation = 0; i = 0; ok = false
}

#define READ_BUCKET seen_version = version; seen_listed = listed
#define IS_LISTED(channel) (listed & BIT(channel))

/* Sets `bound`, if the key has a channel. */
inline look_up(key)
{
    do
    :: STEP(READ_BUCKET; bound = NO_CHANNEL; bound_generation = 0; i = 1);
        do
        :: bound == NO_CHANNEL && i <= CHANNELS && (seen_listed & BIT(i)) -> /* has_key() */
            STEP(bound = (key_of[i] == key -> i : NO_CHANNEL); i++)
        :: bound == NO_CHANNEL && i <= CHANNELS && !(seen_listed & BIT(i)) -> i++
        :: else -> break
        od;
        if
        :: bound != NO_CHANNEL -> STEP(bound_generation = generation[bound]) /* bind_to() */
        :: else
        fi;
#ifdef LOOKUP_TRUSTS_BUCKET
        break
#else
        STEP(ok = version == seen_version; i = 0; seen_listed = 0);
        if
        :: ok -> break
        :: else
        fi
#endif
    od
}

inline unlist(channel, its_generation)
{
    do
    :: STEP(READ_BUCKET);
#ifndef UNLIST_IGNORES_GENERATION
        STEP(ok = generation[channel] == its_generation);
        if
        :: ok
        :: else -> break
        fi;
#endif
        STEP(ok = version == seen_version; /* set_way() */
             if
             :: ok && (seen_listed & BIT(channel)) ->
                 assert(STATE(control[channel]) != FULL);
                 version++;
                 listed = listed & ~BIT(channel)
             :: else
             fi);
        if
        :: ok -> break
        :: else
        fi
    od;
    atomic { seen_version = 0; seen_listed = 0 }
}

/* Reads the cell into `seen`, then binding_confirm(), which may drop the binding. */
inline look_and_confirm(key, receiving)
{
    STEP(seen = control[bound];
         assert(!receiving || STATE(seen) != EMPTY || generation[bound] != bound_generation ||
                truth_queued[key] == 0));
#ifdef CONFIRM_IGNORES_GENERATION
    ok = STATE(seen) != SEALED;
#else
    STEP(ok = generation[bound] == bound_generation && STATE(seen) != SEALED);
#endif
    if
    :: ok
    :: else -> unlist(bound, bound_generation); bound = NO_CHANNEL
    fi
}

/* Sets `mine`, if channel `i` is empty and free. */
inline seize()
{
    STEP(seen_generation = generation[i]; ok = owner[i] == 0);
    STEP(seal = control[i]; ok = ok && STATE(seal) != FULL); /* find_open_end() */
    STEP(ok = ok && generation[i] == seen_generation && owner[i] == 0;
         owner[i] = (ok -> me : owner[i]);
         seen_generation = 0);
#ifndef NO_SEAL
    if
    :: ok && STATE(seal) != SEALED -> /* cell_seal() */
        STEP(ok = control[i] == seal;
             seal = seal + SEALED;
             control[i] = (ok -> seal : control[i]));
        if
        :: ok
        :: else -> STEP(owner[i] = 0) /* disown() */
        fi
    :: else
    fi;
#endif
    atomic { mine = (ok -> i : NO_CHANNEL); seal = (ok -> seal : 0) }
}

inline rekey(key)
{
    unlist(mine, generation[mine]);
#ifdef UNSEAL_BEFORE_BUMP
    STEP(control[mine] = NEXT_LAP(seal));
#endif
    STEP(generation[mine]++; assert(generation[mine] <= MOST_TAKE_OVERS));
    STEP(key_of[mine] = key);
#ifndef UNSEAL_BEFORE_BUMP
    STEP(assert(control[mine] == seal); control[mine] = NEXT_LAP(seal)); /* cell_clear() */
#endif
    seal = 0
}

inline list(key)
{
    do
    :: look_up(key);
        if
        :: bound != NO_CHANNEL -> break
        :: else
        fi;
        STEP(ok = version == seen_version; /* set_way() */
             if
             :: ok ->
                 assert(!(IS_LISTED(1) && key_of[1] == key));
                 assert(!(IS_LISTED(CHANNELS) && key_of[CHANNELS] == key));
                 version++;
                 listed = listed | BIT(mine);
                 bound = mine;
                 bound_generation = generation[mine]
             :: else
             fi);
        if
        :: ok -> break
        :: else
        fi
    od
}

inline disown()
{
    STEP(owner[mine] = 0; mine = NO_CHANNEL)
}

/* May leave the channel `mine`, until one push has been tried. */
inline table_find_or_add(key)
{
    look_up(key);
    atomic { seen_version = 0; i = 1 };
    do
    :: bound == NO_CHANNEL && mine == NO_CHANNEL && i <= CHANNELS ->
        seize(); /* seize_any() */
        i++
    :: else -> break
    od;
    i = 0;
    if
    :: mine != NO_CHANNEL ->
        rekey(key);
        list(key);
        seen_version = 0;
#ifdef DISOWN_BEFORE_PUSH
        disown()
#else
        if
        :: bound != mine -> disown()
        :: else
        fi
#endif
    :: else
    fi
}

inline try_publish(key)
{
    do
    :: if
        :: bound == NO_CHANNEL -> table_find_or_add(key)
        :: else
        fi;
        if
        :: bound == NO_CHANNEL -> break
        :: else -> look_and_confirm(key, false)
        fi;
        if
        :: bound != NO_CHANNEL && STATE(seen) == EMPTY -> /* cell_fill() */
            STEP(ok = control[bound] == seen;
                 if
                 :: ok ->
                     assert(IS_LISTED(bound) && key_of[bound] == key);
                     control[bound] = seen + FULL;
                     payload[bound] = key;
                     truth_queued[key]++
                 :: else
                 fi)
        :: else -> ok = bound != NO_CHANNEL /* there is no room */
        fi;
        seen = 0;
        if
        :: mine != NO_CHANNEL -> disown()
        :: else
        fi;
        if
        :: ok -> break
        :: else
        fi
    od;
    atomic { forget() }
}

inline try_take(key)
{
    do
    :: if
        :: bound == NO_CHANNEL -> look_up(key); seen_version = 0
        :: else
        fi;
        if
        :: bound == NO_CHANNEL -> break
        :: else -> look_and_confirm(key, true)
        fi;
        if
        :: bound != NO_CHANNEL && STATE(seen) == EMPTY -> break
        :: bound != NO_CHANNEL && STATE(seen) == FULL -> /* cell_take() */
            STEP(ok = control[bound] == seen;
                 if
                 :: ok ->
                     assert(payload[bound] == key);
                     control[bound] = NEXT_LAP(seen);
                     payload[bound] = 0;
                     truth_queued[key]--
                 :: else
                 fi);
            if
            :: ok -> break
            :: else
            fi
        :: else
        fi;
        seen = 0
    od;
    atomic { forget() }
}

/* table_recover(), with its load and swap as one step: only recovery changes a dead owner's word. */
inline recover_peer()
{
#ifndef RECOVERY_KEEPS_OWNER
    STEP(owner[1] = (owner[1] == lost -> 0 : owner[1]));
    STEP(owner[CHANNELS] = (owner[CHANNELS] == lost -> 0 : owner[CHANNELS]));
#endif
    skip
}

proctype sender(byte me, wanted)
{
    LOCALS;

    rescue();
    try_publish(wanted);
    END
}

proctype receiver(byte me, wanted)
{
    LOCALS;

    try_take(wanted);
    END
}

init
{
    LOCALS;
    byte me = SURVIVOR;
    byte wanted;

    atomic {
        /* RED has a channel, which has run empty. */
        listed = BIT(1); key_of[1] = RED;
#if defined(TWO_KEYS)
        running = 3; run sender(1, RED); run sender(2, BLUE); run receiver(3, RED)
#elif defined(ONE_NEW_KEY)
        running = 2; run sender(1, BLUE); run sender(2, BLUE)
#endif
    }
    atomic {
        running == 0;
        rescue_all();
        for (wanted : RED .. BLUE) {
            try_take(wanted);
            assert(truth_queued[wanted] == 0)
        }
        for (wanted : RED .. CHANNELS) {
            try_publish(wanted);
            assert(truth_queued[wanted] == 1)
        }
    }
gone:
}
