#include "ipc/workqueue/leases.h"

#include <stdlib.h>

#include "alloc/check.h"

/* So many torn reads in a row mean a damaged cell, which must not hold the checker up for ever. */
#define MOST_MISFITS 1000

struct front front_read(const struct workqueue_header *header)
{
    for (;;) {
        uint64_t era = stamp_era(atomic_load(&header->stamp));
        uint64_t first_appended = atomic_load(&header->first_appended);
        struct cursor cursor = cursor_read(header);

        if (stamp_era(cursor.stamp) == era)
            return (struct front){cursor.position, cursor.stamp,
                                  max_u64(cursor.position, first_appended)};
    }
}

/*
 * A lease that boards a message and turns back has its old control word again, so that alone does
 * not show that `extra` goes with it. But only a hold has upper bits.
 */
static bool extra_fits(const struct lease_view *lease)
{
    enum lease_state state = control_state(lease->control);

    return state < LEASE_HELD || (state == LEASE_RIDING) == (ref_number(lease->extra) != 0);
}

struct lease_view lease_read(const struct workqueue_header *header, uint32_t index)
{
    const struct lease_cell *cell = &header->cells[index];
    struct lease_view lease = {.index = index};

    for (int misfits = 0;;) {
        lease.control = atomic_load(&cell->control);
        /* Pairs with the claimer's stores, so that a later life's are not taken for this one's. */
        lease.extra = load_acquire(&cell->extra);
        lease.position = load_acquire(&cell->position);
        if (load_relaxed(&cell->control) == lease.control &&
            (likely(extra_fits(&lease)) || ++misfits == MOST_MISFITS))
            return lease;
    }
}

bool lease_move(struct workqueue_header *header, struct lease_view *lease, shoal_peer peer,
                enum lease_state state, uint32_t attempts)
{
    uint64_t control = lease_control(control_ticket(lease->control) + 1, peer, state);

    if (!cas128(&header->cells[lease->index].control, lease->control, lease->extra, control,
                attempts))
        return false;
    lease->control = control;
    lease->extra = attempts;
    return true;
}

void leases_announce_return(struct workqueue_header *header)
{
    atomic_fetch_add(&header->returns, 1);
    event_signal_in_order(&header->changed);
}

bool lease_return(struct workqueue_header *header, struct lease_view *lease)
{
    bool revives = control_state(lease->control) == LEASE_ASIDE;
    uint32_t attempts = revives ? 0 : lease_attempts(lease);
    bool spent = header->config.max_attempts && attempts >= header->config.max_attempts;

    if (!lease_move(header, lease, 0, spent ? LEASE_ASIDE : LEASE_RETURNED, attempts))
        return false;
    if (revives)
        atomic_fetch_add(&header->revivals, 1);
    leases_announce_return(header);
    return true;
}

static bool try_claim(struct workqueue_header *header, shoal_peer peer, uint32_t index,
                      struct lease_view *lease)
{
    _Atomic uint64_t *word = &header->cells[index].control;
    uint64_t control = load_relaxed(word);

    lease->index = index;
    lease->control = lease_control(control_ticket(control) + 1, peer, LEASE_CLAIMED);
    return control_state(control) == LEASE_FREE && cas64(word, control, lease->control);
}

bool lease_claim_at(struct workqueue_header *header, shoal_peer peer, uint32_t index,
                    struct lease_view *lease)
{
    for (uint32_t used; (used = leases_used(header)) <= index;)
        cas32(&header->cells_used, used, index + 1);
    return try_claim(header, peer, index, lease);
}

/* Each cell that is set aside brings one more into play. */
static NOINLINE bool claim_spare(struct workqueue_header *header, shoal_peer peer,
                                 struct lease_view *lease)
{
    uint32_t end = header->config.max_leases;

    for (uint32_t index = 0; index < end && index < header->config.cell_count; index++) {
        if (control_state(atomic_load(&header->cells[index].control)) == LEASE_ASIDE)
            end++;
        else if (lease_claim_at(header, peer, index, lease))
            return true;
    }
    return false;
}

bool lease_claim_cell(struct workqueue_header *header, shoal_peer peer, uint32_t start,
                      struct lease_view *lease)
{
    for (;;) {
        uint32_t used = (uint32_t)min_u64(leases_used(header), header->config.max_leases);

        for (uint32_t step = 0, index = start; step < used; step++, index++) {
            index = index < used ? index : 0;
            if (try_claim(header, peer, index, lease))
                return true;
        }
        if (used == header->config.max_leases)
            return used < header->config.cell_count && claim_spare(header, peer, lease);
        /* Scans cover only the cells in use. Growing by a share keeps the fruitless rounds few. */
        cas32(&header->cells_used, used,
              (uint32_t)min_u64(used + used / 4 + 1, header->config.max_leases));
        start = used;
    }
}

/* A lease knows its domain and its queue, so that one from elsewhere cannot match by chance. */
static uint64_t queue_word(const struct object *queue)
{
    return (uint64_t)queue->id.generation << 32 | queue->id.index;
}

static uint64_t cell_word(const struct object *queue, uint16_t index)
{
    return load_relaxed(&queue->domain->serial) << 16 | index;
}

void lease_hand_out(const struct object *queue, const struct lease_view *lease, shoal_lease *out)
{
    const struct workqueue_config *config = config_of(queue);
    uint64_t item, epoch = 0, position;

    if (unlikely(lease->position >= config->total)) {
        position = lease->position - config->total;
        item = config->count + position;
    } else {
        epoch = lease->position / config->count;
        item = position = lease->position % config->count;
        if (config->shuffle)
            item = shoal_workqueue_shuffle(config->seed, epoch, config->count, position);
    }
    *out = (shoal_lease){
        .item = item,
        .epoch = epoch,
        .position = position,
        .attempt = lease->extra & PEER_MASK,
        .opaque = {queue_word(queue), cell_word(queue, (uint16_t)lease->index), lease->control},
    };
}

static int locate(const struct object *queue, const shoal_lease *lease, struct lease_view *view)
{
    const struct workqueue_header *header = queue->body;

    if (unlikely(!lease))
        return fail(SHOAL_ERR_INVALID, "the lease is NULL");
    view->index = (uint16_t)lease->opaque[1];
    view->control = lease->opaque[2];
    if (unlikely(lease->opaque[0] != queue_word(queue) ||
                 lease->opaque[1] != cell_word(queue, (uint16_t)view->index) ||
                 view->index >= header->config.cell_count))
        return fail(SHOAL_ERR_INVALID,
                    "the lease was not taken from this work queue by this process");
    view->extra = load_relaxed(&header->cells[view->index].extra);
    return 0;
}

/* A lease is handed out only if its take committed, so a cell still CLAIMED under it is as good. */
static bool move_unconfirmed(struct lease_cell *cell, uint64_t held, uint64_t control)
{
    uint64_t claimed = lease_control(control_ticket(held), control_peer(held), LEASE_CLAIMED);

    return load_relaxed(&cell->control) == claimed && cas64(&cell->control, claimed, control);
}

int lease_find(const struct object *queue, const shoal_lease *lease, struct lease_view *view)
{
    struct workqueue_header *header = queue->body;
    int rc = locate(queue, lease, view);

    if (!rc)
        move_unconfirmed(&header->cells[view->index], view->control, view->control);
    return rc;
}

int lease_acknowledge(const struct object *queue, const shoal_lease *lease)
{
    struct workqueue_header *header = queue->body;
    struct lease_view view;
    uint64_t freed;
    int rc = locate(queue, lease, &view);

    if (rc)
        return rc;
    freed = lease_control(control_ticket(view.control), 0, LEASE_FREE);
    if (!move_unconfirmed(&header->cells[view.index], view.control, freed) &&
        !cas64(&header->cells[view.index].control, view.control, freed))
        return lease_refuse_stale();
    event_signal_in_order(&header->changed);
    return 0;
}

int lease_refuse_stale(void)
{
    return fail(SHOAL_ERR_STALE, "the lease is stale: it has been acknowledged, released or sent, "
                                 "or a restore has voided it");
}

/* Who must act next for this lease to get on, if anyone in particular. */
static shoal_peer holder_of(const struct object *queue, const struct lease_view *lease)
{
    if (control_state(lease->control) != LEASE_RIDING)
        return control_peer(lease->control);
    return word_peer(atomic_load(&hold_at(queue->heap, ref_number(lease->extra))->word));
}

struct lease_survey leases_peek(const struct object *queue, const struct workqueue_config *config,
                                struct front front)
{
    const struct workqueue_header *header = queue->body;
    struct lease_survey survey = {.front = front};
    uint32_t used = (uint32_t)min_u64(leases_used(header), config->cell_count);

    survey.oldest = front.position < config->total ? front.position : front.head;
    for (uint32_t index = 0; index < used; index++) {
        struct lease_view lease = lease_read(header, index);
        bool held =
            control_state(lease.control) == LEASE_HELD || lease_is_unconfirmed(&lease, front.stamp);

        if (!(held || lease_is_outstanding(&lease)) ||
            !front_has_passed(front, config->total, lease.position))
            continue;
        if (control_state(lease.control) == LEASE_ASIDE) {
            survey.set_aside++;
            continue;
        }
        survey.outstanding++;
        survey.returned += control_state(lease.control) == LEASE_RETURNED;
        survey.mine += held && control_peer(lease.control) == queue->heap->self;
        if (lease.position < survey.oldest) {
            survey.oldest = lease.position;
            survey.oldest_holder = held ? control_peer(lease.control) : 0;
        }
    }
    return survey;
}

struct lease_survey leases_survey(const struct object *queue)
{
    struct front front = front_read(queue->body);

    lease_confirm(queue->body, front.stamp);
    return leases_peek(queue, config_of(queue), front);
}

static void return_if_lost(const struct object *queue, struct lease_view *lease)
{
    if (control_state(lease->control) == LEASE_RIDING &&
        !hold_is_under_way(queue->heap, lease->extra))
        lease_return(queue->body, lease);
}

void leases_probe(const struct object *queue, uint64_t before)
{
    struct workqueue_header *header = queue->body;
    uint64_t asked[PEER_SLOTS / 64] = {0};

    for (uint32_t index = 0, used = leases_used(header); index < used; index++) {
        struct lease_view lease = lease_read(header, index);
        shoal_peer peer = holder_of(queue, &lease);
        uint64_t bit = UINT64_C(1) << peer_slot(peer) % 64;

        if (lease.position >= before)
            continue;
        if (peer && !(asked[peer_slot(peer) / 64] & bit)) {
            asked[peer_slot(peer) / 64] |= bit;
            peer_probe(queue->domain, peer);
        }
        return_if_lost(queue, &lease);
    }
}

void leases_recover(const struct object *queue, shoal_peer dead)
{
    struct workqueue_header *header = queue->body;

    lease_confirm(header, cursor_read(header).stamp);
    for (uint32_t index = 0, used = leases_used(header); index < used; index++) {
        struct lease_view lease = lease_read(header, index);
        bool was_its = control_peer(lease.control) == dead;

        if (was_its && control_state(lease.control) == LEASE_CLAIMED)
            lease_unclaim(header, &lease);
        else if (was_its && control_state(lease.control) == LEASE_HELD)
            lease_return(header, &lease);
        else
            return_if_lost(queue, &lease);
    }
    /* It may have died between returning a lease and saying so. */
    atomic_fetch_add(&header->revivals, 1);
    leases_announce_return(header);
}

static int by_position(const void *a, const void *b)
{
    uint64_t left = ((const struct lease_view *)a)->position;
    uint64_t right = ((const struct lease_view *)b)->position;

    return (left > right) - (left < right);
}

static const char *fault_in(const struct object *queue, const struct lease_view *lease)
{
    struct front front = front_read(queue->body);

    switch (control_state(lease->control)) {
    case LEASE_FREE:
        return NULL;
    case LEASE_CLAIMED:
    case LEASE_HELD:
        if (!peer_registered(queue->domain, control_peer(lease->control)))
            return "belongs to a peer that is gone";
        break;
    case LEASE_RIDING:
        if (!ref_is_in_range(queue->heap, lease->extra))
            return "rides on no message";
        break;
    case LEASE_RETURNED:
    case LEASE_ASIDE:
        break;
    default:
        return "is in no known state";
    }
    if (lease_is_outstanding(lease) && !(front.stamp & STAMP_RESTORING) &&
        !front_has_passed(front, config_of(queue)->total, lease->position))
        return "is ahead of the cursor";
    return NULL;
}

void leases_check(const struct object *queue, const struct workqueue_config *config,
                  struct checker *checker)
{
    const struct workqueue_header *header = queue->body;
    uint32_t used = (uint32_t)min_u64(leases_used(header), config->cell_count), count = 0;
    struct lease_view *leases;

    if (!(leases = malloc((used + 1) * sizeof(*leases)))) {
        check_give_up(checker, fail_no_heap());
        return;
    }
    for (uint32_t index = 0; index < used; index++) {
        const char *fault;

        leases[count] = lease_read(header, index);
        if (lease_is_unconfirmed(&leases[count], cursor_read(header).stamp))
            leases[count].control += LEASE_HELD - LEASE_CLAIMED;
        if ((fault = fault_in(queue, &leases[count])))
            check_fail(checker, leases[count].control, "lease %u of work queue '%s' %s", index,
                       queue->name, fault);
        count += lease_is_outstanding(&leases[count]);
    }
    qsort(leases, count, sizeof(*leases), by_position);
    for (uint32_t i = 1; i < count; i++)
        if (leases[i - 1].position == leases[i].position)
            check_fail(checker, leases[i - 1].control ^ leases[i].control,
                       "work queue '%s' has two leases on position %" PRIu64, queue->name,
                       leases[i].position);
    free(leases);
}
