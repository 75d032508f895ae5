/* The top of the library: lists the kinds of object, and hands the layers down to the domain. */
#include "ipc/object.h"

extern const struct object_kind ring_kind;
extern const struct object_kind workqueue_kind;
extern const struct object_kind rendezvous_kind;
extern const struct object_kind group_kind;
extern const struct object_kind variable_kind;

static const struct object_kind *const kinds[KIND_LIMIT] = {
    [KIND_RING] = &ring_kind,
    [KIND_WORKQUEUE] = &workqueue_kind,
    [KIND_RENDEZVOUS] = &rendezvous_kind,
    [KIND_GROUP] = &group_kind,
    [KIND_VARIABLE] = &variable_kind,
};

static uint64_t fingerprint(void)
{
    uint64_t hash = heap_fingerprint();

    for (size_t id = 0; id < KIND_LIMIT; id++)
        hash = hash_combine(hash, kinds[id] ? kinds[id]->layout : 0);
    return hash_mix(hash);
}

static const struct domain_services services = {
    .fingerprint = fingerprint,
    .area_size = heap_area_size,
    .attach = heap_attach,
    .detach = heap_detach,
    .linger = heap_linger,
    .recover = objects_recover,
    .tend = heap_tend,
    .check = objects_check,
    .stat = heap_stat,
};

static void hand_kinds_down(void)
{
    objects_set_kinds(kinds);
}

int shoal_domain_open(const char *name, const shoal_domain_options *options, shoal_domain **domain)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, hand_kinds_down);
    return domain_open(name, options, &services, domain);
}
