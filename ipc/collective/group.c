/* Forming a group and ending it. group.h has the protocol. */
#include "ipc/collective/group.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "shm/base/options.h"

extern const struct object_kind group_kind;

/* From join(): the group under this name had ended, and has now been deleted. */
#define JOIN_AGAIN 1

static uint64_t stages_offset(uint32_t size)
{
    return align_up(sizeof(struct group_header) + size * sizeof(struct seat), 4 * KiB);
}

static uint64_t body_size(uint32_t size)
{
    return stages_offset(size) + sizeof(struct stage) * 2 * size;
}

/* The number of seats, or 0 if that does not fit the body. */
static uint32_t checked_size(const struct object *object)
{
    uint32_t size = ((const struct group_header *)object->body)->size;

    return size <= SHOAL_MAX_RANKS && body_size(size) <= object->size ? size : 0;
}

static void end_group(struct group_header *header, uint32_t rank, enum loss_cause cause)
{
    /* Releases this rank's last post to the acquire in pause_slowly(). */
    cas32(&header->loss, 0, rank << 2 | cause);
    for (uint32_t r = 0; r < header->size; r++)
        event_signal(&header->seats[r].posted);
}

void group_probe(shoal_group *group)
{
    struct group_header *header = group->header;
    shoal_domain *domain = group->object.domain;

    for (uint32_t rank = 0; rank < header->size && !atomic_load(&header->loss); rank++) {
        shoal_peer peer = occupant_peer(atomic_load(&header->seats[rank].occupant));

        if (peer && peer != domain->self && !peer_probe(domain, peer))
            end_group(header, rank, LOSS_DIED);
    }
}

static uint32_t node_of(const shoal_group *group, uint32_t rank)
{
    return occupant_node(load_relaxed(&group->header->seats[rank].occupant));
}

void group_learn_topology(shoal_group *group)
{
    struct topology *topology = &group->topology;
    bool placed[SHOAL_MAX_RANKS] = {false};
    uint32_t count = 0;

    for (uint32_t lowest = 0; lowest < group->size; lowest++) {
        if (placed[lowest])
            continue;
        for (uint32_t rank = lowest; rank < group->size; rank++) {
            if (node_of(group, rank) != node_of(group, lowest))
                continue;
            if (rank == group->rank) {
                topology->own_node = topology->node_count;
                topology->own_index = count - topology->starts[topology->node_count];
            }
            placed[rank] = true;
            topology->ranks[count++] = rank;
        }
        topology->starts[++topology->node_count] = count;
    }
}

/*
 * Where the thread is pinned, as a number that no `locality` has; 0 if not to one node. The node
 * on which it merely happens to run would make the order of summation differ from run to run.
 */
static uint32_t pinned_node(void)
{
    int cpus[CPU_SETSIZE], node = shoal_numa_current_node();
    size_t count;
    cpu_set_t allowed;

    if (sched_getaffinity(0, sizeof(allowed), &allowed) ||
        shoal_numa_cpus(node, ARRAY_SIZE(cpus), cpus, &count))
        return 0;
    for (size_t i = 0; i < min_u64(count, ARRAY_SIZE(cpus)); i++)
        CPU_CLR(cpus[i], &allowed);
    return CPU_COUNT(&allowed) ? 0 : SHOAL_MAX_LOCALITY + 1 + node;
}

static int take_seat(shoal_group *group, uint32_t node)
{
    struct seat *seat = &group->header->seats[group->rank];
    uint64_t self = ((uint64_t)getpid() << 12 | node) << PEER_BITS | group->object.domain->self;

    group->stages = (struct stage *)((uint8_t *)group->header + stages_offset(group->size));
    if (cas64(&seat->occupant, 0, self))
        return 0;
    return fail(SHOAL_ERR_BUSY, "group '%s': rank %u is taken by pid %d, which is still running",
                group->object.name, group->rank, occupant_pid(atomic_load(&seat->occupant)));
}

/* The builder sits down first: an empty group would never end, and would keep its size for good. */
static int build(shoal_group *group, uint32_t node)
{
    shoal_placement placement = {.policy = shoal_numa_node_count() > 1 ? SHOAL_PLACE_INTERLEAVED
                                                                       : SHOAL_PLACE_LOCAL};
    int rc = object_allocate(&group->object, body_size(group->size), placement);

    if (rc < 0)
        return rc;
    group->header = group->object.body;
    group->header->size = group->size;
    if ((rc = take_seat(group, node)) == 0)
        object_publish(&group->object);
    return rc;
}

static int join(shoal_group *group, uint32_t node)
{
    group->header = group->object.body;
    group_probe(group);
    if (atomic_load(&group->header->loss)) {
        object_delete(&group->object);
        return JOIN_AGAIN;
    }
    if (group->header->size != group->size)
        return fail(SHOAL_ERR_MISMATCH,
                    "group '%s' has size %u, not %u; it keeps that until one of its ranks dies or "
                    "closes it",
                    group->object.name, group->header->size, group->size);
    return take_seat(group, node);
}

static int find_or_form(shoal_group *group, shoal_domain *domain, const char *name, uint32_t node)
{
    int rc;

    do {
        rc = object_open(domain, &group_kind, name, SHOAL_CREATE_OR_JOIN, &group->object);
        if (rc == OBJECT_CLAIMED)
            rc = build(group, node);
        else if (rc == 0)
            rc = join(group, node);
        if (rc)
            object_close(&group->object);
    } while (rc == JOIN_AGAIN);
    return rc;
}

static int check_place(int rank, int size, const shoal_group_options *options)
{
    if (size < 1 || size > SHOAL_MAX_RANKS)
        return fail(size < 1 ? SHOAL_ERR_INVALID : SHOAL_ERR_LIMIT,
                    "a group has 1 to %d ranks, not %d", SHOAL_MAX_RANKS, size);
    if (rank < 0 || rank >= size)
        return fail(SHOAL_ERR_INVALID, "a group of %d has ranks 0 to %d, not %d", size, size - 1,
                    rank);
    if (options->locality > SHOAL_MAX_LOCALITY)
        return fail(SHOAL_ERR_INVALID, "a rank's locality is at most %d, not %u",
                    SHOAL_MAX_LOCALITY, options->locality);
    return options_check_modes(SHOAL_CREATE_OR_JOIN, options->wait);
}

struct place {
    int rank, size;
};

static int attach(void *handle, const struct opening *opening)
{
    const shoal_group_options *options = opening->options;
    const struct place *place = opening->more;
    shoal_group *group = handle;
    int rc = check_place(place->rank, place->size, options);

    if (rc)
        return rc;
    group->rank = place->rank;
    group->size = place->size;
    group->wait = options->wait;
    group->isa = cpu_best_isa();
    return find_or_form(group, opening->domain, opening->name,
                        options->locality ? options->locality : pinned_node());
}

int shoal_group_open(shoal_domain *domain, const char *name, int rank, int size,
                     const shoal_group_options *options, shoal_group **group)
{
    /* A failed attach() has closed the object already. */
    static const struct handle_type type = {sizeof(shoal_group), SIZES(*options), attach, free};
    const struct place place = {rank, size};

    return handle_open(&type, (struct opening){.domain = domain, .name = name, .more = &place},
                       options, group);
}

void shoal_group_close(shoal_group *group)
{
    if (!group)
        return;
    if (!group->object.domain->forked) {
        /* If this rank is leaving because another has died, that one is to blame. */
        group_probe(group);
        end_group(group->header, group->rank, LOSS_LEFT);
        object_delete(&group->object);
        transfer_release_holds(group);
    }
    object_close(&group->object);
    free(group);
}

int shoal_group_describe(shoal_group *group, shoal_group_info *info)
{
    shoal_group_info found = {.size = sizeof(found)};
    uint32_t loss;
    int rc = object_enter(group);

    if (rc < 0)
        return rc;
    loss = atomic_load(&group->header->loss);
    found.rank = (int)group->rank;
    found.ranks = (int)group->size;
    found.lost_rank = loss ? (int)loss_rank(loss) : -1;
    found.lost_by_death = loss_cause(loss) == LOSS_DIED;
    return report_write(info, &found);
}

static int group_recover(const struct object *object, shoal_peer dead)
{
    struct group_header *header = object->body;

    for (uint32_t rank = 0; rank < header->size; rank++)
        if (occupant_peer(atomic_load(&header->seats[rank].occupant)) == dead)
            end_group(header, rank, LOSS_DIED);
    return 0;
}

/* Returns the last round that the seat has posted. */
static uint32_t check_seat(const struct object *object, uint32_t rank, struct checker *checker)
{
    struct group_header *header = object->body;
    struct seat *seat = &header->seats[rank];
    uint32_t even = atomic_load(&seat->messages[0].round);
    uint32_t odd = atomic_load(&seat->messages[1].round);
    uint64_t occupant = atomic_load(&seat->occupant), rounds = (uint64_t)even << 32 | odd;

    if (rounds && (even % 2 || (odd != even + 1 && odd != even - 1)))
        check_fail(checker, rounds, "group '%s': rank %u has posted rounds %u and %u last",
                   object->name, rank, even, odd);
    if (rounds && !occupant)
        check_fail(checker, rounds, "group '%s': rank %u has posted without joining", object->name,
                   rank);
    if (occupant && !peer_registered(object->domain, occupant_peer(occupant)) &&
        !atomic_load(&header->loss) && !object_is_deleted(object))
        check_fail(checker, occupant, "group '%s': rank %u is gone, but the group goes on",
                   object->name, rank);
    return odd == even + 1 ? odd : even;
}

static void group_check(const struct object *object, struct checker *checker)
{
    struct group_header *header = object->body;
    uint32_t size = checked_size(object), loss = atomic_load(&header->loss), first = 0;
    int64_t behind = 0, ahead = 0;

    if (!size) {
        check_fail(checker, 0, "group '%s': its ranks do not fit its memory", object->name);
        return;
    }
    if (loss && (loss_rank(loss) >= size || !atomic_load(&header->seats[loss_rank(loss)].occupant)))
        check_fail(checker, loss, "group '%s': it has lost rank %u, which never joined",
                   object->name, loss_rank(loss));
    for (uint32_t rank = 0; rank < size; rank++) {
        uint32_t round = check_seat(object, rank, checker);
        int32_t lead;

        if (rank == 0)
            first = round;
        lead = (int32_t)(round - first);
        behind = lead < behind ? lead : behind;
        ahead = lead > ahead ? lead : ahead;
    }
    if (ahead - behind > 1)
        check_fail(checker, first, "group '%s': its ranks are %" PRId64 " rounds apart",
                   object->name, ahead - behind);
}

static uint32_t last_round(const struct seat *seat)
{
    uint32_t even = atomic_load(&seat->messages[0].round);
    uint32_t odd = atomic_load(&seat->messages[1].round);

    return odd == even + 1 ? odd : even;
}

static void group_describe(const struct object *object, struct description *out)
{
    const struct group_header *header = object->body;
    uint32_t size = checked_size(object), loss = atomic_load(&header->loss), joined = 0;
    uint32_t rounds[SHOAL_MAX_RANKS], newest = 0;

    if (!size)
        return;
    for (uint32_t rank = 0; rank < size; rank++) {
        rounds[rank] = last_round(&header->seats[rank]);
        joined += atomic_load(&header->seats[rank].occupant) != 0;
        if (!rank || (int32_t)(rounds[rank] - newest) > 0)
            newest = rounds[rank];
    }
    figure_level(out, "ranks", size);
    figure_total(out, "rounds", newest);
    figure_level(out, "missing", size - joined);
    if (loss)
        figure_text(out, "ended", "rank %u has %s", loss_rank(loss),
                    loss_cause(loss) == LOSS_DIED ? "died" : "left");
    for (uint32_t rank = 0; rank < size; rank++) {
        shoal_peer peer = occupant_peer(atomic_load(&header->seats[rank].occupant));
        char label[16];

        figure_part(out, "rank", label, (size_t)snprintf(label, sizeof(label), "%u", rank), rank);
        figure_peer(out, "process", peer);
        figure_level(out, "behind", rounds[rank] != newest);
        figure_level(out, "missing", !peer);
    }
}

const struct object_kind group_kind = {
    .id = KIND_GROUP,
    .name = "group",
    .layout = sizeof(struct group_header) + sizeof(struct seat) + sizeof(struct stage),
    .recover = group_recover,
    .check = group_check,
    .describe = group_describe,
};
