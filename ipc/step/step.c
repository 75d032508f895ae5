/* A participant's side of the board. */
#include "ipc/step/gate.h"
#include "shm/base/options.h"

/* What the caller's `times` will be once it has begun `step`. */
static uint64_t times_after(const struct seat *own, uint64_t step)
{
    return load_relaxed(&own->step) == step ? load_relaxed(&own->times) + 1 : 1;
}

/* A number that is used again is a new step, or its users could follow each other for ever. */
static bool someone_is_inside(const struct place *place, uint64_t step)
{
    uint64_t times = times_after(place->seat, step);

    for_each_seat(place->board, seat)
        if (seat_is_inside(atomic_load(&seat->word)) && atomic_load(&seat->step) == step &&
            atomic_load(&seat->times) == times)
            return true;
    return false;
}

static bool may_begin(const struct place *place, uint64_t gate, uint64_t step, bool fenced)
{
    uint64_t target;

    if (gate & GATE_CLOSED || (gate & GATE_VIEWS && !fenced))
        return false;
    if (!(gate & GATE_GATHERING))
        return true;
    target = atomic_load(&place->board->target);
    /* The one who is inside may be waiting for the caller, in a collective. */
    return target == ANY_BOUNDARY ? someone_is_inside(place, step) : step <= target;
}

static void sit(const shoal_domain *domain, enum seat_state state)
{
    const struct place *place = place_of(domain);

    /* Pairs with the holder's look at the seats, in cut.c. */
    store_release(&place->seat->word, state ? owned_word(domain->self, state) : 0);
    event_signal(&place->board->moved);
}

static uint64_t knock(const shoal_domain *domain)
{
    const struct place *place = place_of(domain);

    atomic_store(&place->seat->word, owned_word(domain->self, SEAT_ENTERING));
    return atomic_load(&place->board->gate);
}

/* On success the seat is ENTERING. */
static NOINLINE int wait_to_begin(shoal_domain *domain, uint64_t gate, uint64_t step, bool fenced,
                                  uint64_t timeout)
{
    const struct place *place = place_of(domain);
    struct waiter waiter = board_waiter(domain, timeout);
    int rc;

    atomic_store(&place->seat->next, step);
    for (; !may_begin(place, gate, step, fenced); gate = knock(domain)) {
        sit(domain, SEAT_HELD);
        for (; !may_begin(place, gate, step, fenced); gate = atomic_load(&place->board->gate))
            if ((rc = gate_wait(&waiter, gate)))
                return rc;
    }
    return gate & GATE_BROKEN ? board_refuse_broken(domain) : 0;
}

int shoal_step_begin(shoal_domain *domain, uint64_t step, const shoal_step_options *options,
                     uint64_t timeout)
{
    shoal_step_options asked = {0};
    uint64_t before, gate;
    struct seat *seat;
    int rc;

    if ((rc = domain_enter(domain)) || (options && (rc = options_read(&asked, options))))
        return rc;
    seat = place_of(domain)->seat;
    before = load_relaxed(&seat->word);
    if (step > SHOAL_MAX_STEP)
        return fail(SHOAL_ERR_INVALID, "step %" PRIu64 " is above SHOAL_MAX_STEP", step);
    if ((uint32_t)before > SEAT_BETWEEN)
        return fail(SHOAL_ERR_INVALID,
                    "step %" PRIu64 " cannot begin: this process has not ended step %" PRIu64, step,
                    load_relaxed(&seat->step));
    if (!before) {
        store_relaxed(&seat->step, 0);
        store_relaxed(&seat->times, 0);
    }
    if (unlikely(gate = knock(domain)) &&
        (rc = wait_to_begin(domain, gate, step, asked.fenced, timeout))) {
        sit(domain, (enum seat_state)(uint32_t)before);
        return rc;
    }
    store_relaxed(&seat->times, times_after(seat, step));
    store_relaxed(&seat->step, step);
    sit(domain, asked.accept_torn ? SEAT_INSIDE_TOLERANT : SEAT_INSIDE);
    /* One who is held may be waiting to follow the caller into this step. */
    if (unlikely(load_relaxed(&board_of(domain)->gate)))
        event_signal(&board_of(domain)->changed);
    return 0;
}

int shoal_step_end(shoal_domain *domain)
{
    int rc = domain_enter(domain);

    if (rc)
        return rc;
    if (!seat_is_inside(load_relaxed(&place_of(domain)->seat->word)))
        return fail(SHOAL_ERR_INVALID, "this process has no step to end in domain '%s'",
                    domain->name);
    sit(domain, SEAT_BETWEEN);
    return 0;
}

int shoal_step_withdraw(shoal_domain *domain)
{
    int rc = domain_enter(domain);

    if (!rc)
        board_unseat(domain, domain->self);
    return rc;
}

int shoal_step_accept_torn(shoal_domain *domain)
{
    int rc = domain_enter(domain);

    if (!rc)
        board_mend(domain);
    return rc;
}

int shoal_step_stat(shoal_domain *domain, shoal_step_stats *out)
{
    shoal_step_stats stats = {0};
    struct board *board;
    uint64_t gate;
    int rc = domain_enter_to_read(domain);

    if (rc)
        return rc;
    board = board_of(domain);
    for_each_seat(board, seat) {
        uint64_t word = atomic_load(&seat->word), step = atomic_load(&seat->step);

        if (!peer_alive(domain, owner_of(word))) {
            stats.torn |= (uint32_t)word == SEAT_INSIDE && atomic_load(&seat->word) == word;
            continue;
        }
        stats.lowest_step = stats.participants++ ? min_u64(stats.lowest_step, step) : step;
        stats.highest_step = max_u64(stats.highest_step, step);
    }
    gate = atomic_load(&board->gate);
    stats.torn |= board_is_torn(board);
    stats.restore_interrupted =
        gate & GATE_BROKEN && !(gate & GATE_CLOSED && peer_alive(domain, owner_of(gate)));
    return report_write(out, &stats);
}
