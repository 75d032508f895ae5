/* What the files of this folder share. Services use ipc/object.h. */
#pragma once

#include <string.h>

#include "ipc/object.h"

/* One life of an entry, read without a lock. */
struct listing {
    struct name_id id;
    enum name_phase phase;
    const struct object_kind *kind; /* one with no id, if the entry is damaged */
    hold_ref body;
};

/* False unless the entry is LIVE or DELETING. */
bool read_entry(const shoal_domain *domain, uint32_t index, struct listing *listing);

typedef int retainer(struct heap *heap, hold_ref source, hold_ref *pin);

/* SHOAL_ERR_NOT_FOUND if the body has gone. pin_live() is for a caller that uses the contents. */
int pin_listed(shoal_domain *domain, const struct listing *listing, struct object *object);
int pin_live(retainer *retain, shoal_domain *domain, const struct listing *listing,
             struct object *object);

void discard_contents(const struct object *object);

/* For an entry that is DELETING. Anyone may call it, any number of times. */
int finish_deleting(shoal_domain *domain, const struct listing *listing);

/* Leaves `name` alone, which is most of the struct. */
static inline void object_start(struct object *object, shoal_domain *domain,
                                const struct object_kind *kind, struct name_id id)
{
    memset(object, 0, offsetof(struct object, name) + 1);
    object->domain = domain;
    object->heap = heap_of(domain);
    object->kind = kind;
    object->id = id;
}

static inline void object_set_body(struct object *object, hold_ref pin)
{
    object->pin = pin;
    object->body = hold_data(object->heap, pin);
    object->size = tensor_bytes(object->heap, pin);
}
