/*
 * Messages over the table of channels in table.h. A message is one hold, and its other fields are
 * that hold's note, so it is sent and received exactly as a tensor is on a ring.
 */
#pragma once

#include "ipc/rendezvous/table.h"

enum note_word {
    NOTE_TAG,
    NOTE_ROUTE,  /* of its lease, or 0 */
    NOTE_SENDER, /* {is_dead:1, peer:32} */
};

/* Atomic, since a receiver reads a note before it knows that the message is its own. */
HOT_INLINE _Atomic uint64_t *note_word(const struct heap *heap, hold_ref ref, enum note_word word)
{
    return (_Atomic uint64_t *)&hold_note(heap, ref)->words[word];
}

struct shoal_rendezvous {
    struct object object;
    struct table table;
    shoal_wait_mode wait;
    _Atomic uint32_t depth; /* at which this handle's sends wait */
    struct hand hand;
};

struct shoal_channel {
    shoal_rendezvous rendezvous;
    struct binding binding;
    struct key key;
};

HOT_INLINE bool rendezvous_is_aborted(const shoal_rendezvous *rendezvous)
{
    return unlikely(atomic_load(&rendezvous->table.header->aborted));
}

/* object_enter(), for a call that takes a key. */
int rendezvous_enter(const shoal_rendezvous *rendezvous, const void *bytes, size_t size,
                     struct key *key);

/* Whether a send, or a receive, would have a result without waiting. Any thread may ask. */
bool rendezvous_can_send(const shoal_rendezvous *rendezvous, const struct key *key);
bool rendezvous_can_receive(const shoal_rendezvous *rendezvous, const struct key *key);
