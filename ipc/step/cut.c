#include "ipc/step/cut.h"

int cut_ask(shoal_domain *domain, uint64_t target, uint64_t patience)
{
    struct waiter waiter = board_waiter(domain, patience);
    struct board *board = board_of(domain);
    uint64_t gate;
    int rc;

    /* The holder before may have died, and not be recovered yet. */
    while (owner_of(gate = atomic_load(&board->gate)))
        if ((rc = board_wait(&waiter, &board->changed, owner_of(gate), "a save or a restore")) &&
            rc != SHOAL_INTERRUPTED)
            return rc;
    atomic_store(&board->target, target);
    atomic_store(&board->patience, patience);
    atomic_store(&board->gate, owned_word(domain->self, (uint32_t)gate | GATE_GATHERING));
    return 0;
}

static bool has_passed(const struct seat *seat, uint64_t word, uint64_t target)
{
    return word && atomic_load(&seat->step) > target;
}

static bool is_ready(const struct seat *seat, uint64_t word, uint64_t target)
{
    switch ((uint32_t)word) {
    case 0:
        return true;
    case SEAT_BETWEEN:
        return target == ANY_BOUNDARY || atomic_load(&seat->step) == target;
    case SEAT_HELD:
        return target == ANY_BOUNDARY || atomic_load(&seat->next) > target;
    default:
        return false;
    }
}

int cut_check_target(shoal_domain *domain)
{
    struct board *board = board_of(domain);
    uint64_t target = atomic_load(&board->target);

    for_each_seat(board, seat) {
        uint64_t word = atomic_load(&seat->word);

        if (has_passed(seat, word, target) && peer_probe(domain, owner_of(word))) {
            struct culprit culprit = peer_describe(domain, owner_of(word));

            return fail(SHOAL_ERR_STALE,
                        "pid %d (%s) has already begun step %" PRIu64
                        "; have every participant call save, ask ahead of time, or save the next "
                        "boundary",
                        culprit.pid, culprit.command, atomic_load(&seat->step));
        }
    }
    return 0;
}

/* A participant that is not at the boundary, or 0. They are named in turn, so that all get probed.
 */
static shoal_peer find_straggler(struct board *board, uint32_t turn)
{
    uint32_t used = atomic_load(&board->seats_used);
    uint64_t target = atomic_load(&board->target);

    for (uint32_t i = 0; i < used; i++) {
        const struct seat *seat = &board->seats[(turn + i) % used];
        uint64_t word = atomic_load(&seat->word);

        if (!is_ready(seat, word, target) || has_passed(seat, word, target))
            return owner_of(word);
    }
    return 0;
}

void cut_announce(shoal_domain *domain, uint32_t flags)
{
    struct board *board = board_of(domain);

    atomic_store(&board->gate, owned_word(domain->self, flags));
    event_signal(&board->changed);
}

static int gather(shoal_domain *domain, const struct cut *cut, struct waiter *waiter)
{
    struct board *board = board_of(domain);
    uint32_t broken = atomic_load(&board->gate) & GATE_BROKEN;
    int rc;

    for (uint32_t turn = 0;; turn++) {
        shoal_peer straggler = find_straggler(board, turn);

        /* After the look at the seats, since a seat is cleared after its tear is marked. */
        if (!cut->accept_torn && board_is_torn(board))
            return cut_refuse_torn(domain);
        if (cut->cancelled && cut->cancelled(cut->context))
            return fail(SHOAL_CANCELLED, "it was called off before its cut");
        if (!straggler) {
            atomic_store(&board->gate, owned_word(domain->self, broken | GATE_CLOSED));
            if (!find_straggler(board, 0) && (cut->accept_torn || !board_is_torn(board)))
                return 0;
            cut_announce(domain, broken | GATE_GATHERING);
        } else if ((rc = cut_check_target(domain)) ||
                   (rc = board_wait_for_move(waiter, straggler, "a participant to end its step"))) {
            return rc;
        }
    }
}

static int drain(shoal_domain *domain, struct waiter *waiter)
{
    struct board *board = board_of(domain);
    uint64_t word;
    int rc;

    for_each_seat(board, seat)
        for (int lane = 0; lane < LANES; lane++)
            while ((uint32_t)(word = atomic_load(&seat->lanes[lane].word)) &&
                   peer_registered(domain, owner_of(word)))
                if ((rc = board_wait_for_move(waiter, owner_of(word), "a store call to end")))
                    return rc;
    return 0;
}

uint64_t cut_highest_step(const shoal_domain *domain)
{
    struct board *board = board_of(domain);
    uint64_t highest = 0;

    for_each_seat(board, seat)
        if (atomic_load(&seat->word))
            highest = max_u64(highest, atomic_load(&seat->step));
    return max_u64(highest, atomic_load(&board->last_step));
}

int cut_take(shoal_domain *domain, struct cut *cut, uint64_t timeout)
{
    struct waiter waiter = board_waiter(domain, timeout);
    struct board *board = board_of(domain);
    uint64_t target = atomic_load(&board->target);
    int rc;

    /* Spinning would take a core from the very steps that it waits for. */
    waiter.mode = SHOAL_WAIT_SLEEP;
    if ((rc = gather(domain, cut, &waiter)) || (rc = drain(domain, &waiter)))
        return rc;
    cut->step = target == ANY_BOUNDARY ? cut_highest_step(domain) : target;
    raise_u64(&board->last_step, cut->step);
    gate_thread.inside = board;
    return 0;
}

void cut_release(shoal_domain *domain)
{
    struct board *board = board_of(domain);

    gate_thread.inside = NULL;
    atomic_store(&board->gate, atomic_load(&board->gate) & GATE_BROKEN);
    event_signal(&board->changed);
}

void cut_rewind(shoal_domain *domain, uint64_t step)
{
    struct board *board = board_of(domain);

    for_each_seat(board, seat) {
        atomic_store(&seat->step, step);
        atomic_store(&seat->times, 0);
    }
    atomic_store(&board->last_step, step);
}

bool cut_waits_for_self(const shoal_domain *domain)
{
    const struct place *place = place_of(domain);

    return atomic_load(&place->board->gate) & GATE_GATHERING &&
           !is_ready(place->seat, atomic_load(&place->seat->word),
                     atomic_load(&place->board->target));
}

bool cut_includes_others(shoal_domain *domain)
{
    for_each_seat(board_of(domain), seat) {
        shoal_peer peer = owner_of(atomic_load(&seat->word));

        if (peer && peer != domain->self && peer_probe(domain, peer))
            return true;
    }
    return false;
}

int cut_refuse_torn(const shoal_domain *domain)
{
    return fail(SHOAL_ERR_TORN,
                "the store of domain '%s' is torn, since pid %u was lost inside a step; restore a "
                "whole checkpoint, or accept the tear",
                domain->name, (uint32_t)atomic_load(&board_of(domain)->torn));
}
