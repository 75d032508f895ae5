/*
 * Anonymous instances.
 *
 * Layout: a count of handles would not survive a kill, but every handle already has a hold on the
 * body, which recovery ends. So a handle marks its hold, in the note, to tell it from the pins that
 * calls take in passing. Beside that there is one word, {joins:63, ended:1}.
 *
 * A joiner marks its hold and then counts itself in the word. Whoever leaves, and every recovery,
 * looks for a marked hold; finding none, it commits the end with a swap that fails if anyone has
 * joined behind its scan, and deletes the object.
 *
 * Invariant: no handle is open on an instance that has ended, and one that has not is held by
 * someone, alive or not yet recovered. Whatever a death leaves undone, its recovery does.
 */
#include "ipc/rendezvous/anonymous.h"

#include <stdio.h>

#include "ipc/rendezvous/table.h"

#define ENDED 1U
#define ONE_JOIN 2U

int anonymous_draw_name(char name[ANONYMOUS_NAME_SIZE])
{
    uint64_t random;
    int rc = random_u64(&random);

    if (!rc)
        (void)snprintf(name, ANONYMOUS_NAME_SIZE, "anonymous-%016" PRIx64, random);
    return rc;
}

static _Atomic uint64_t *mark_at(const struct heap *heap, uint32_t number)
{
    return (_Atomic uint64_t *)&hold_at(heap, number)->note.words[2];
}

/* Names one life of the hold, and is nothing that a message leaves in that word. */
static uint64_t mark_for(uint32_t version)
{
    return ~(uint64_t)version;
}

bool anonymous_join(const struct object *object)
{
    struct table_header *header = object->body;

    atomic_store(mark_at(object->heap, ref_number(object->pin)),
                 mark_for(ref_version(object->pin)));
    return !(atomic_fetch_add(&header->joins, ONE_JOIN) & ENDED);
}

static bool has_handle(const struct object *object)
{
    const struct heap *heap = object->heap;

    for_each_hold(heap, hold_descriptor(heap, ref_number(object->pin)), number) {
        uint64_t word = atomic_load(&hold_at(heap, number)->word);

        if (word_state(word) == HOLD_HELD &&
            atomic_load(mark_at(heap, number)) == mark_for(word_version(word)))
            return true;
    }
    return false;
}

void anonymous_leave(const struct object *object)
{
    struct table_header *header = object->body;
    uint64_t joins;

    atomic_store(mark_at(object->heap, ref_number(object->pin)), 0);
    while (!((joins = atomic_load(&header->joins)) & ENDED)) {
        if (has_handle(object))
            return;
        cas64(&header->joins, joins, joins | ENDED);
    }
    object_delete(object);
}

static bool someone_awaits_recovery(const shoal_domain *domain)
{
    for (uint32_t slot = 0; slot < peer_slots_used(domain); slot++) {
        shoal_peer peer = peer_in_slot(domain, slot);

        if (peer && !peer_alive(domain, peer))
            return true;
    }
    return false;
}

/* One who leaves keeps its pin, unmarked, until it has done. */
void anonymous_check(const struct object *object, struct checker *checker)
{
    const struct heap *heap = object->heap;
    hold_ref body = load_relaxed(&name_entry(object->domain, object->id.index)->body);
    uint64_t witness = object->id.generation;

    for_each_hold(heap, hold_descriptor(heap, ref_number(body)), number) {
        uint64_t word = atomic_load(&hold_at(heap, number)->word);

        if (word_state(word) == HOLD_HELD)
            return;
        witness = hash_combine(witness, word);
    }
    if (!someone_awaits_recovery(object->domain))
        check_fail(checker, witness, "rendezvous '%s' has outlived its last handle", object->name);
}
