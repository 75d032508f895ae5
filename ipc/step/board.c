#include "ipc/step/board.h"

#include "shm/segment.h"

#define ONE_CHANGE (UINT64_C(1) << 32)

struct place place_table[SHOAL_MAX_DOMAINS];

int board_attach(shoal_domain *domain, uint64_t offset)
{
    struct board *board = domain_at(domain, offset);
    uint32_t slot = peer_slot(domain->self), used;
    struct place *place = place_of(domain);
    int rc;

    *place = (struct place){.board = board, .seat = &board->seats[slot]};
    if (domain->observer)
        return 0;
    if ((rc = segment_reserve(
             domain, offset,
             align_up((uint64_t)((uint8_t *)(place->seat + 1) - (uint8_t *)board), LAYOUT_PAGE))))
        return rc;
    for (int lane = 0; lane < LANES; lane++)
        atomic_store(&place->seat->lanes[lane].word, owned_word(domain->self, 0));
    while ((used = atomic_load(&board->seats_used)) <= slot)
        cas32(&board->seats_used, used, slot + 1);
    return 0;
}

struct waiter board_waiter(shoal_domain *domain, uint64_t timeout)
{
    struct waiter waiter = waiter_for(domain, SHOAL_WAIT_ADAPTIVE, timeout);

    waiter.last_probe = &place_of(domain)->last_probe;
    return waiter;
}

int board_wait(struct waiter *waiter, struct event *event, shoal_peer peer, const char *what)
{
    int rc = wait_pause_for(waiter, event, what, peer);

    if (rc == WAIT_PROBE && peer)
        peer_probe(waiter->domain, peer);
    if (rc == SHOAL_TIMED_OUT) {
        struct culprit culprit = peer_describe(waiter->domain, peer);

        error_timed_out("domain", waiter->domain->name, what, &culprit);
    }
    return rc < 0 ? rc : 0;
}

/* The count of changes stops a rescuer that was slow from tearing a store that has been mended. */
void board_unseat(shoal_domain *domain, shoal_peer peer)
{
    struct board *board = board_of(domain);
    struct seat *seat = &board->seats[peer_slot(peer)];

    if (peer_slot(peer) >= atomic_load(&board->seats_used))
        return;
    for (;;) {
        uint64_t torn = atomic_load(&board->torn), step = atomic_load(&seat->step);
        uint32_t pid = (uint32_t)max_u64((uint32_t)peer_describe(domain, peer).pid, 1);
        uint64_t word = atomic_load(&seat->word);

        if (owner_of(word) != peer)
            return;
        if ((uint32_t)word == SEAT_INSIDE &&
            !cas64(&board->torn, torn, torn - (uint32_t)torn + ONE_CHANGE + pid))
            continue;
        raise_u64(&board->last_step, step);
        if (cas64(&seat->word, word, 0))
            event_signal(&board->moved);
    }
}

void board_mend(shoal_domain *domain)
{
    struct board *board = board_of(domain);
    uint64_t torn;

    for_each_seat(board, seat)
        if (seat_is_inside(atomic_load(&seat->word)))
            peer_probe(domain, owner_of(atomic_load(&seat->word)));
    do
        torn = atomic_load(&board->torn);
    while (!cas64(&board->torn, torn, torn - (uint32_t)torn + ONE_CHANGE));
}

int board_refuse_broken(const shoal_domain *domain)
{
    return fail(SHOAL_ERR_TORN,
                "domain '%s' is partly restored, since a restore was cut short; repeat the restore",
                domain->name);
}

void board_recover(shoal_domain *domain, shoal_peer dead)
{
    struct board *board = board_of(domain);
    uint64_t gate = atomic_load(&board->gate);

    board_unseat(domain, dead);
    if (owner_of(gate) == dead && cas64(&board->gate, gate, gate & GATE_BROKEN))
        event_signal(&board->changed);
}

/* Whoever a word names is recovered before its slot is vacated, so read the word again after. */
static bool names_a_stranger(const shoal_domain *domain, const _Atomic uint64_t *at, uint64_t word)
{
    return owner_of(word) && !peer_registered(domain, owner_of(word)) && atomic_load(at) == word;
}

void board_check(shoal_domain *domain, struct checker *checker)
{
    struct board *board = board_of(domain);
    uint64_t gate = atomic_load(&board->gate);

    if (names_a_stranger(domain, &board->gate, gate) ||
        (!owner_of(gate) && gate & ~(uint64_t)GATE_BROKEN))
        check_fail(checker, gate, "the gate is held by nobody");
    for_each_seat(board, seat) {
        uint64_t word = atomic_load(&seat->word);
        uint32_t slot = (uint32_t)(seat - board->seats);

        if (word && (names_a_stranger(domain, &seat->word, word) || !owner_of(word) ||
                     peer_slot(owner_of(word)) != slot || (uint32_t)word > SEAT_INSIDE_TOLERANT))
            check_fail(checker, word, "seat %u holds a step of nobody's", slot);
    }
}
