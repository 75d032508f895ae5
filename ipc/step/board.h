/*
 * The board: where each peer stands among its steps, and whether a cut holds it there.
 *
 * Layout: it follows the heap in the segment. One gate word says what the holder of the cut wants,
 * and names that holder. Each peer slot has a seat, which its peer alone writes while it lives: its
 * step, and a few lanes that count its threads inside store calls.
 *
 * Invariants: while the gate is CLOSED and its holder has drained the lanes, no seat is INSIDE and
 * nobody is in a store call. A step or a call announces itself and then reads the gate; the holder
 * writes the gate and then reads the seats; all four are seq_cst, so one sees the other.
 *
 * A step commits with the store that makes its seat BETWEEN. Recovery marks the store torn before
 * it clears a seat that is INSIDE, and a cut waits for that seat, so no cut misses a tear. Lanes
 * name their peer, and those of the dead are ignored. Recovery opens a gate whose holder is dead,
 * but leaves BROKEN, which a restore sets before its first write and clears after its last.
 */
#pragma once

#include <shoal/step.h>

#include "shm/check.h"
#include "shm/peer.h"
#include "shm/wait.h"

/* The gate word is {holder:32, flags:32}. */
enum gate_flags {
    GATE_GATHERING = 1, /* steps beyond the target may not begin */
    GATE_CLOSED = 2,    /* nor may any step or store call */
    GATE_HELP = 4,      /* those who wait can share in the snapshot */
    GATE_FENCED = 8,    /* writers wait for the objects that `fences` counts */
    GATE_VIEWS = 16,    /* some of those can be written through a view */
    GATE_BROKEN = 32,   /* the store is partly restored */
};

/* A seat's word is {peer:32, state:32}, or 0 unless the peer takes part. */
enum seat_state {
    SEAT_BETWEEN = 1, /* it has ended `step` */
    SEAT_ENTERING,    /* it is looking at the gate */
    SEAT_HELD,        /* it waits to begin `next` */
    SEAT_INSIDE,
    SEAT_INSIDE_TOLERANT, /* where a death tears nothing that matters */
};

#define ANY_BOUNDARY UINT64_MAX
#define LANES 8
#define FENCES 1024

struct lane {
    alignas(LINE_PAIR) _Atomic uint64_t word; /* {peer:32, calls:32} */
};

struct seat {
    alignas(LINE_PAIR) _Atomic uint64_t word;
    _Atomic uint64_t step;
    _Atomic uint64_t times; /* in a row that it has begun that step, since the last restore */
    _Atomic uint64_t next;
    struct lane lanes[LANES];
};

struct board {
    alignas(LINE_PAIR) _Atomic uint64_t gate;
    _Atomic uint64_t target;   /* the step to cut after, or ANY_BOUNDARY */
    _Atomic uint64_t patience; /* how long a store call waits at the gate */
    struct event moved;        /* a seat or a lane has changed; the holder sleeps here */
    alignas(LINE_PAIR) struct event changed; /* the gate or a fence has */
    _Atomic uint64_t torn;                   /* {changes:32, the lost peer's pid, or 0:32} */
    _Atomic uint64_t last_step; /* the highest of former participants, cuts and the restore */
    _Atomic uint32_t seats_used;
    _Atomic uint32_t fences[FENCES]; /* unwritten tensors, by directory entry modulo FENCES */
    alignas(LINE_PAIR) uint8_t journal[32 * KiB]; /* for the layer that saves and restores */
    struct seat seats[PEER_SLOTS];
};

/* One process's view of it. Beside domain_table. */
struct place {
    alignas(CACHE_LINE) struct board *board;
    struct seat *seat;
    _Atomic uint64_t last_probe;
};

extern struct place place_table[SHOAL_MAX_DOMAINS];

HOT_INLINE struct place *place_of(const shoal_domain *domain)
{
    return &place_table[domain->index];
}

HOT_INLINE struct board *board_of(const shoal_domain *domain)
{
    return place_of(domain)->board;
}

/* The gate, a seat and a lane all have a peer above and something else below. */
HOT_INLINE uint64_t owned_word(shoal_peer peer, uint32_t low)
{
    return (uint64_t)peer << 32 | low;
}

HOT_INLINE shoal_peer owner_of(uint64_t word)
{
    return (shoal_peer)(word >> 32);
}

static inline bool seat_is_inside(uint64_t word)
{
    return (uint32_t)word >= SEAT_INSIDE;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `name` is declared */
#define for_each_seat(board, name)                                                            \
    for (struct seat *name = (board)->seats,                                                  \
                     *end_ = (name) + min_u64(atomic_load(&(board)->seats_used), PEER_SLOTS); \
         (name) < end_; (name)++)
/* NOLINTEND(bugprone-macro-parentheses) */

/* A waiter for the gate or the seats: a death can end its wait. */
struct waiter board_waiter(shoal_domain *domain, uint64_t timeout);

/* wait_pause() for the sake of `peer`, which it probes, and names if time runs out. */
int board_wait(struct waiter *waiter, struct event *event, shoal_peer peer, const char *what);

/* The same for the holder of a cut. Others depend on it, so a signal does not end its wait. */
static inline int board_wait_for_move(struct waiter *waiter, shoal_peer peer, const char *what)
{
    int rc = board_wait(waiter, &board_of(waiter->domain)->moved, peer, what);

    return rc == SHOAL_INTERRUPTED ? 0 : rc;
}

/* Takes `peer` out of its seat, and marks the store torn if it was inside a step. */
void board_unseat(shoal_domain *domain, shoal_peer peer);

static inline bool is_tear(uint64_t torn)
{
    return (uint32_t)torn;
}

static inline bool board_is_torn(const struct board *board)
{
    return is_tear(atomic_load(&board->torn));
}

/* Forgives the deaths so far. */
void board_mend(shoal_domain *domain);

COLD int board_refuse_broken(const shoal_domain *domain);

/* The board's share of struct domain_services. `offset` is its place in the segment. */
int board_attach(shoal_domain *domain, uint64_t offset);
void board_recover(shoal_domain *domain, shoal_peer dead);
void board_check(shoal_domain *domain, struct checker *checker);
