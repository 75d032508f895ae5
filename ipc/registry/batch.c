/* Which requests a server takes next, and when. They stay QUEUED until their batch is due. */
#include "ipc/registry/server.h"
#include "shm/base/clock.h"

/* The oldest of the requests that were seen QUEUED, oldest first. */
struct line {
    size_t count, room;
    struct place {
        uint64_t ticket, state;
        uint32_t index;
    } places[SHOAL_MAX_PREDICT_BATCH];
};

static bool is_ours(const shoal_server *server, struct slot *slot, uint64_t *state)
{
    enum slot_phase phase = slot_phase(*state = atomic_load(&slot->state));

    return (phase == SLOT_QUEUED || phase == SLOT_RUNNING || phase == SLOT_ABANDONED) &&
           load_relaxed(&slot->target) == server->id;
}

/* A client queues and then sets the bit, so one that has just done both is seen in the second look.
 */
static bool clear_unless_ours(const shoal_server *server, uint32_t index, uint64_t *state)
{
    atomic_fetch_and(bitmap_word(server, index), ~slot_bit(index));
    if (!is_ours(server, &server->registry.slots[index], state))
        return false;
    atomic_fetch_or(bitmap_word(server, index), slot_bit(index));
    event_signal(&entry_at(&server->registry, server->id)->posted);
    return true;
}

static void line_up(struct line *line, struct place place)
{
    size_t at = line->count;

    if (!at || at < line->room)
        line->count++;
    else if (line->places[--at].ticket < place.ticket)
        return;
    for (; at && line->places[at - 1].ticket > place.ticket; at--)
        line->places[at] = line->places[at - 1];
    line->places[at] = place;
}

static void look(const shoal_server *server, struct line *line)
{
    const shoal_registry *registry = &server->registry;
    _Atomic uint64_t *bitmap = entry_bitmap(registry, server->id);

    line->count = 0;
    for (uint32_t word = 0; word < registry->bitmap_words; word++) {
        for (uint64_t bits = atomic_load(&bitmap[word]); bits; bits &= bits - 1) {
            uint32_t index = word * 64 + (uint32_t)__builtin_ctzll(bits);
            struct slot *slot = &registry->slots[index];
            uint64_t state;

            prefetch_for_write(slot);
            if ((is_ours(server, slot, &state) || clear_unless_ours(server, index, &state)) &&
                slot_phase(state) == SLOT_QUEUED)
                line_up(line, (struct place){load_relaxed(&slot->ticket), state, index});
        }
    }
}

/* When a batch that is not full is due. A time from another time namespace makes it so at once. */
static uint64_t due_at(const shoal_server *server, const struct line *line, uint64_t now)
{
    uint64_t submitted = load_relaxed(&server->registry.slots[line->places[0].index].submitted);

    return submitted > now ? 0 : clock_deadline(submitted, server->options.max_delay);
}

/* A wait that ends at the caller's deadline or when the batch is due, whichever comes first. */
struct batch_wait {
    struct waiter waiter;
    uint64_t deadline; /* the caller's */
    uint64_t until;    /* the waiter's */
};

/* SHOAL_FULL if the batch is due. */
static int await_batch(shoal_server *server, const struct line *line, struct batch_wait *wait)
{
    const shoal_registry *registry = &server->registry;
    int rc;

    if (server->options.max_delay) {
        uint64_t now = clock_now(), due = line->count ? due_at(server, line, now) : UINT64_MAX;
        uint64_t until = min_u64(due, wait->deadline);

        if (due <= now)
            return SHOAL_FULL;
        if (until != wait->until && wait->waiter.timeout)
            wait->waiter =
                waiter_for(registry->object.domain, registry->wait, until > now ? until - now : 1);
        wait->until = until;
    }
    rc = object_wait(&registry->object, &wait->waiter, &entry_at(registry, server->id)->posted,
                     (struct wait_reason){SHOAL_EMPTY, "a batch of requests", 0});
    return rc == SHOAL_TIMED_OUT && wait->until < wait->deadline ? 0 : rc;
}

int batch_take(shoal_server *server, uint64_t timeout, size_t room, shoal_call **calls,
               size_t *count)
{
    const shoal_registry *registry = &server->registry;
    bool delays = server->options.max_delay;
    struct batch_wait wait = {.waiter =
                                  waiter_for(registry->object.domain, registry->wait, timeout)};
    struct line line;
    size_t started = 0;
    int rc = 0;

    if (delays)
        wait.until = wait.deadline = clock_deadline(clock_now(), timeout);
    line.room = min_u64(room, server->options.max_batch);
    while (!started) {
        /* Read first: a client that queues after this look will see it too, and go elsewhere. */
        bool draining = entry_phase_of(registry, server->id) != ENTRY_LIVE;

        look(server, &line);
        if (!line.count && draining)
            return SHOAL_END;
        if ((!line.count || (delays && !draining && line.count < line.room)) &&
            (rc = await_batch(server, &line, &wait)) != SHOAL_FULL) {
            if (rc < 0)
                return rc;
            continue;
        }
        for (size_t i = 0; i < line.count; i++) {
            shoal_call *call = call_start(server, line.places[i].index, line.places[i].state);

            if (call)
                calls[started++] = call;
        }
    }
    *count = started;
    return 0;
}
