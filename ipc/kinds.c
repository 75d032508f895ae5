/* The top of the library: lists the kinds of object, and hands the layers down to the domain. */
#include "ipc/checkpoint/pieces.h"
#include "ipc/checkpoint/saver.h"
#include "ipc/object.h"
#include "ipc/step/gate.h"

extern const struct object_kind ring_kind;
extern const struct object_kind workqueue_kind;
extern const struct object_kind rendezvous_kind;
extern const struct object_kind group_kind;
extern const struct object_kind variable_kind;
extern const struct object_kind executor_kind;
extern const struct object_kind pool_kind;
extern const struct object_kind table_kind;
extern const struct object_kind registry_kind;

static const struct object_kind *const kinds[KIND_LIMIT] = {
    [KIND_SNAPSHOT] = &snapshot_kind,   [KIND_RING] = &ring_kind,
    [KIND_WORKQUEUE] = &workqueue_kind, [KIND_RENDEZVOUS] = &rendezvous_kind,
    [KIND_GROUP] = &group_kind,         [KIND_VARIABLE] = &variable_kind,
    [KIND_TABLE] = &table_kind,         [KIND_REGISTRY] = &registry_kind,
    [KIND_EXECUTOR] = &executor_kind,   [KIND_POOL] = &pool_kind,
};

static uint64_t fingerprint(void)
{
    uint64_t hash = hash_combine(heap_fingerprint(), sizeof(struct board));

    for (size_t id = 0; id < KIND_LIMIT; id++)
        hash = hash_combine(hash, kinds[id] ? kinds[id]->layout : 0);
    return hash_mix(hash);
}

/* The area holds the heap, and then the board. */
static uint64_t area_size(uint64_t capacity)
{
    return heap_area_size(capacity) + align_up(sizeof(struct board), HUGE_PAGE);
}

static int attach(shoal_domain *domain, bool creating)
{
    uint64_t offset = layout_area_offset(domain->capacity) + heap_area_size(domain->capacity);
    int rc = board_attach(domain, offset);

    return rc ? rc : heap_attach(domain, creating);
}

static int recover(shoal_domain *domain, shoal_peer dead)
{
    board_recover(domain, dead);
    return objects_recover(domain, dead);
}

static void check(shoal_domain *domain, struct checker *checker)
{
    board_check(domain, checker);
    objects_check(domain, checker);
}

static const struct domain_services services = {
    .fingerprint = fingerprint,
    .area_size = area_size,
    .attach = attach,
    .detach = heap_detach,
    .closing = saver_close_domain,
    .linger = heap_linger,
    .recover = recover,
    .tend = heap_tend,
    .check = check,
    .stat = heap_stat,
};

static void hand_kinds_down(void)
{
    objects_set_kinds(kinds);
    gate_set_helper(pieces_help);
}

int shoal_domain_open(const char *name, const shoal_domain_options *options, shoal_domain **domain)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, hand_kinds_down);
    return domain_open(name, options, &services, domain);
}
