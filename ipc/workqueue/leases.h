/*
 * A work queue's leases.
 *
 * Layout: a cursor and a table of lease cells. Positions count through the epochs, and an item is
 * computed from its position, unless it was appended. A cell is not tied to a position, so a
 * lease that is held for long keeps only its own cell. A cell goes
 *
 *     FREE -> CLAIMED (by P) -> HELD (by P) -> FREE                    acknowledged
 *                                  |  ^  ^
 *                                  |  |  +---- RETURNED <- released, or its holder or message lost
 *                                  +- +------- RIDING (on a message's hold)
 *
 * and its ticket changes whenever it gets a new holder, which makes older leases stale. A cell that
 * comes back with its attempts used up goes to ASIDE instead of RETURNED, by the same swap, and
 * stays there until a user makes it FREE or RETURNED.
 *
 * Invariant: each position that the cursor has passed is acknowledged, or is in exactly one cell
 * that is HELD, RIDING, RETURNED or ASIDE, or is in the CLAIMED cell that the cursor names.
 *
 * A take claims a cell, writes the position there, and commits with one 16-byte swap that moves the
 * cursor and makes it name that cell. The cell is confirmed as HELD by whoever next needs it to be,
 * and at the latest by anyone who is about to move the cursor on; if the taker acknowledges first,
 * it goes straight to FREE. Everything else commits with one swap on the cell.
 *
 * A death leaves CLAIMED or HELD cells. Recovery confirms the cursor's cell, then frees the first
 * and returns the second. A RIDING cell names no peer: it is returned when its message's hold is
 * found to have ended, whether the sender died before publishing, the receiver died before claiming
 * the lease, or the message was discarded.
 */
#pragma once

#include "ipc/workqueue/layout.h"

enum lease_state {
    LEASE_FREE,
    LEASE_CLAIMED,
    LEASE_HELD,
    LEASE_RIDING,
    LEASE_RETURNED,
    LEASE_ASIDE,
};

#define TICKET_MASK ((UINT32_C(1) << 31) - 1)
/* Beside the attempts of a HELD cell: they have all ended, as the holder has only prefetched it. */
#define ATTEMPTS_ENDED (UINT32_C(1) << 31)
#define STAMP_RESTORING (UINT64_C(1) << 47)
#define STAMP_ERA_SHIFT 47 /* the era is odd during a restore */

HOT_INLINE uint64_t lease_control(uint32_t ticket, uint32_t peer, enum lease_state state)
{
    return (uint64_t)(ticket & TICKET_MASK) << 33 | (uint64_t)peer << 3 | state;
}

HOT_INLINE uint32_t control_ticket(uint64_t control)
{
    return (uint32_t)(control >> 33);
}

HOT_INLINE uint32_t control_peer(uint64_t control)
{
    return (uint32_t)(control >> 3) & PEER_MASK;
}

HOT_INLINE enum lease_state control_state(uint64_t control)
{
    return (enum lease_state)(control & 7);
}

HOT_INLINE uint64_t stamp_era(uint64_t stamp)
{
    return stamp >> STAMP_ERA_SHIFT;
}

struct cursor {
    uint64_t position;
    uint64_t stamp;
};

/* The stamp is at least as new as the position. A swap on the pair tests that they match. */
HOT_INLINE struct cursor cursor_read(const struct workqueue_header *header)
{
    uint64_t position = atomic_load(&header->cursor);

    return (struct cursor){position, atomic_load(&header->stamp)};
}

/* The first appended position that is not handed out. As for cursor_read(), a swap must follow. */
static inline uint64_t cursor_head(const struct workqueue_header *header, struct cursor cursor)
{
    return max_u64(cursor.position, atomic_load(&header->first_appended));
}

/* The same, but all from one era, for those who make no swap. */
struct front {
    uint64_t position;
    uint64_t stamp;
    uint64_t head;
};

struct front front_read(const struct workqueue_header *header);

/* Whether all that was read since `front` belongs to its era. */
static inline bool front_holds(const struct workqueue_header *header, struct front front)
{
    return stamp_era(atomic_load(&header->stamp)) == stamp_era(front.stamp);
}

static inline bool front_has_passed(struct front front, uint64_t total, uint64_t position)
{
    return position < (position < total ? front.position : front.head);
}

/* Completes the take that the stamp names, unless someone has. */
HOT_INLINE void lease_confirm(struct workqueue_header *header, uint64_t stamp)
{
    struct lease_cell *cell = (uint16_t)stamp ? &header->cells[(uint16_t)stamp - 1] : NULL;
    uint32_t ticket = (uint32_t)(stamp >> 16) & TICKET_MASK;
    uint64_t control = cell ? atomic_load(&cell->control) : 0;

    if (unlikely(control_state(control) == LEASE_CLAIMED && control_ticket(control) == ticket))
        cas64(&cell->control, control, lease_control(ticket, control_peer(control), LEASE_HELD));
}

/* A cell as it was at one moment. */
struct lease_view {
    uint32_t index;
    uint64_t control;
    uint64_t extra;
    uint64_t position;
};

struct lease_view lease_read(const struct workqueue_header *header, uint32_t index);

static inline bool lease_is_outstanding(const struct lease_view *lease)
{
    return control_state(lease->control) >= LEASE_HELD;
}

/* The part of a stamp that names a cell. */
HOT_INLINE uint64_t stamp_naming(const struct lease_view *lease)
{
    return (uint64_t)control_ticket(lease->control) << 16 | (lease->index + 1);
}

static inline bool lease_is_unconfirmed(const struct lease_view *lease, uint64_t stamp)
{
    return control_state(lease->control) == LEASE_CLAIMED &&
           stamp % STAMP_RESTORING == stamp_naming(lease);
}

static inline uint32_t lease_attempts(const struct lease_view *lease)
{
    return control_state(lease->control) == LEASE_RIDING ? control_peer(lease->control)
                                                         : (uint32_t)lease->extra & PEER_MASK;
}

static inline uint32_t leases_used(const struct workqueue_header *header)
{
    return atomic_load(&header->cells_used);
}

/* Moves an outstanding lease to a new holder or none, if it is still as it was seen. */
bool lease_move(struct workqueue_header *header, struct lease_view *lease, shoal_peer peer,
                enum lease_state state, uint32_t attempts);

/* Gives it back to the queue, or sets it aside. */
bool lease_return(struct workqueue_header *header, struct lease_view *lease);
void leases_announce_return(struct workqueue_header *header);

/* Makes this cell CLAIMED by `peer`, if it is free. */
bool lease_claim_at(struct workqueue_header *header, shoal_peer peer, uint32_t index,
                    struct lease_view *lease);

/* The same for any of the first max_leases cells that are not ASIDE, looking from `start`. */
bool lease_claim_cell(struct workqueue_header *header, shoal_peer peer, uint32_t start,
                      struct lease_view *lease);

static inline void lease_unclaim(struct workqueue_header *header, const struct lease_view *lease)
{
    cas64(&header->cells[lease->index].control, lease->control,
          lease_control(control_ticket(lease->control), 0, LEASE_FREE));
}

/* Fills in the user's struct for a lease that the caller has just come to hold. */
void lease_hand_out(const struct object *queue, const struct lease_view *lease, shoal_lease *out);

/* The cell of a user's lease, with the control word that it must have. Sets a message. */
int lease_find(const struct object *queue, const shoal_lease *lease, struct lease_view *view);
int lease_acknowledge(const struct object *queue, const shoal_lease *lease);
COLD int lease_refuse_stale(void);

/* What is outstanding, from one pass over the cells. */
struct lease_survey {
    struct front front;
    uint64_t oldest; /* the next to be handed out, if nothing is */
    shoal_peer oldest_holder;
    uint32_t outstanding; /* apart from those set aside */
    uint32_t set_aside;
    uint32_t returned;
    uint32_t mine;
};

struct lease_survey leases_survey(const struct object *queue);

/* The same for observers, who write nothing and have their own copy of the config. */
struct lease_survey leases_peek(const struct object *queue, const struct workqueue_config *config,
                                struct front front);

/* Asks after the holders of the leases before a position, and returns those that are lost. */
void leases_probe(const struct object *queue, uint64_t before);

void leases_recover(const struct object *queue, shoal_peer dead);
void leases_check(const struct object *queue, const struct workqueue_config *config,
                  struct checker *checker);
