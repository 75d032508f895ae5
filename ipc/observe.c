/* The calls of shoal/observe.h. They only read, and trust nothing that they read. */
#include <stdlib.h>

#include "alloc/block.h"
#include "alloc/check.h"
#include "ipc/checkpoint/describe.h"
#include "ipc/object.h"
#include "ipc/step/board.h"
#include "shm/base/clock.h"

struct sighted_wait {
    shoal_wait_info info;
    struct sleep sleep;
    char name[SHOAL_MAX_NAME + 1];
};

struct sighted_peer {
    shoal_peer_info info;
    uint32_t last_counted; /* descriptor, since it may have several holds on one */
};

struct sightings {
    struct sighted_peer peers[PEER_SLOTS];
    struct sighted_wait waits[SLEEPERS];
};

static struct sighted_peer *find_peer(struct sightings *seen, shoal_peer peer)
{
    struct sighted_peer *found = &seen->peers[peer_slot(peer)];

    return peer && found->info.peer == peer ? found : NULL;
}

/* The shape may be half written. */
static uint64_t bytes_of(const struct heap *heap, hold_ref ref)
{
    uint64_t bytes;

    return ref_memory(heap, ref, &bytes) ? bytes : 0;
}

static bool is_in_an_object(const struct heap *heap, uint32_t descriptor)
{
    for_each_hold(heap, descriptor, number)
        if (word_state(atomic_load(&hold_at(heap, number)->word)) >= HOLD_OFFERED)
            return true;
    return false;
}

static void count_memory(const struct heap *heap, struct sightings *seen)
{
    struct sighted_peer *peer;

    for (uint32_t index = 0; index < unit_count(heap); index++)
        if ((peer = find_peer(seen, load_relaxed(&heap->units[index].owner))))
            peer->info.allocated_bytes += UNIT_SIZE;
    for_each_descriptor(heap, descriptor) {
        if (!load_relaxed(&descriptor_at(heap, descriptor)->dtype) ||
            is_in_an_object(heap, descriptor))
            continue;
        for_each_hold(heap, descriptor, number) {
            peer = find_peer(seen, word_peer(atomic_load(&hold_at(heap, number)->word)));
            if (!peer || peer->last_counted == descriptor)
                continue;
            peer->last_counted = descriptor;
            peer->info.held_tensors++;
            peer->info.held_bytes += bytes_of(heap, make_ref(descriptor, 0));
        }
    }
}

static void find_steps(const shoal_domain *domain, struct sightings *seen)
{
    for_each_seat(board_of(domain), seat) {
        uint64_t word = atomic_load(&seat->word);
        struct sighted_peer *peer = find_peer(seen, owner_of(word));

        if (!peer)
            continue;
        peer->info.takes_steps = true;
        peer->info.in_step = seat_is_inside(word);
        peer->info.step = atomic_load(&seat->step);
    }
}

static void find_waits(shoal_domain *domain, struct sightings *seen)
{
    struct sighted_wait *wait = seen->waits;

    for (uint32_t index = 0; index < SLEEPERS; index++) {
        struct sighted_peer *peer = find_peer(seen, sleeper_read(domain, index, &wait->sleep));
        uint64_t now;

        if (!peer || !peer->info.alive)
            continue;
        now = clock_now();
        wait->info = (shoal_wait_info){
            .next = peer->info.waits,
            .what = wait->sleep.what,
            .kind = object_identify(domain, wait->sleep.object, wait->name),
            .name = wait->name,
            .key = wait->sleep.key_size ? wait->sleep.key : NULL,
            .key_size = wait->sleep.key_size,
            .peer = wait->sleep.peer,
            .waited_ns = now - min_u64(wait->sleep.since, now),
        };
        peer->info.waits = &wait++->info;
    }
}

int shoal_domain_list_peers(shoal_domain *domain,
                            void (*visit)(const shoal_peer_info *peer, void *context),
                            void *context)
{
    struct sightings *seen;
    uint32_t slots;
    int rc = domain_enter_to_read(domain);

    if (rc)
        return rc;
    if (!visit)
        return fail_null("visit");
    if (!(seen = calloc(1, sizeof(*seen))))
        return fail_no_heap();
    slots = (uint32_t)min_u64(peer_slots_used(domain), PEER_SLOTS);
    for (uint32_t slot = 0; slot < slots; slot++) {
        shoal_peer peer = peer_in_slot(domain, slot);

        seen->peers[slot].info = (shoal_peer_info){
            .size = sizeof(shoal_peer_info), .peer = peer, .alive = peer_alive(domain, peer)};
    }
    count_memory(heap_of(domain), seen);
    find_steps(domain, seen);
    find_waits(domain, seen);
    for (uint32_t slot = 0; slot < slots; slot++) {
        shoal_peer_info info = seen->peers[slot].info;
        struct culprit process = peer_describe(domain, info.peer);

        info.pid = process.pid;
        info.command = process.command;
        info.visible = info.alive && peer_is_visible(domain, info.peer);
        if (info.pid)
            visit(&info, context);
    }
    free(seen);
    return 0;
}

static void add_bytes(const struct object *object, hold_ref ref, void *total)
{
    if (ref_is_in_range(object->heap, ref) && hold_is_takeable(object->heap, ref))
        *(uint64_t *)total += bytes_of(object->heap, ref);
}

/* False if the entry has no object, or its body may have been reused while it was read. */
static bool describe_entry(shoal_domain *domain, uint32_t index, struct object *object,
                           shoal_object_info *info, struct description *out)
{
    bool whole;

    if (!object_peek(domain, index, object))
        return false;
    *info = (shoal_object_info){
        .kind = object->kind->name,
        .name = object->name,
        .id = hash_combine(hash_combine(domain->segment->identity.run_id, index),
                           object->id.generation),
        .bytes = object->size,
    };
    if (object->kind->each_hold)
        object->kind->each_hold(object, add_bytes, &info->bytes);
    if (object->kind->describe)
        object->kind->describe(object, out);
    fence_acquire(); /* pairs with the swap in names_unpublish(), which comes before any reuse */
    whole = !object_is_deleted(object);
    if (object->pin)
        object_unpin(object);
    return whole;
}

int shoal_domain_list_objects(shoal_domain *domain,
                              void (*visit)(const shoal_object_info *object, void *context),
                              void *context)
{
    static const struct {
        const char *kind;
        void (*describe)(const shoal_domain *domain, struct description *out);
    } fixtures[] = {{"steps", steps_describe}, {"checkpoints", checkpoints_describe}};
    struct description description = {0};
    shoal_object_info info;
    struct object object;
    int rc = domain_enter_to_read(domain);

    if (rc)
        return rc;
    if (!visit)
        return fail_null("visit");
    for (uint32_t index = 0; index < names_count(domain) && !description.failed; index++) {
        description.count = 0;
        if (describe_entry(domain, index, &object, &info, &description) && !description.failed)
            description_deliver(&description, info, visit, context);
    }
    for (size_t i = 0; i < ARRAY_SIZE(fixtures); i++) {
        info = (shoal_object_info){.kind = fixtures[i].kind,
                                   .name = "",
                                   .id = hash_mix(domain->segment->identity.run_id + i)};
        description.count = 0;
        fixtures[i].describe(domain, &description);
        if (description.count && !description.failed)
            description_deliver(&description, info, visit, context);
    }
    free(description.lines);
    return description.failed ? fail_no_heap() : 0;
}
