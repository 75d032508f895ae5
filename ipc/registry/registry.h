/* What the registry's parts share. layout.h has the protocol. */
#pragma once

#include "ipc/registry/layout.h"

extern const struct object_kind registry_kind;

/* registry.c: gives a server or a predictor a view of its own, to end with object_close(). */
int registry_duplicate(const shoal_registry *registry, shoal_registry *copy);

/* entries.c */

/* One LIVE entry at one moment. */
struct sighted_entry {
    shoal_entry_id id;
    shoal_peer owner;
    struct card card;
};

/* False unless the entry is LIVE. Reads the first `words` of its card. */
bool entry_read(const shoal_registry *registry, uint32_t index, size_t words,
                struct sighted_entry *seen);

/* Asks the kernel, and takes the entry of a dead owner out of the table. */
bool entry_probe(const shoal_registry *registry, const struct sighted_entry *seen);

uint32_t entry_load(const shoal_registry *registry, shoal_entry_id id);

/* SHOAL_END, with no message, unless that registration is LIVE and its owner alive. */
int entry_report(const shoal_registry *registry, shoal_entry_id id, shoal_entry *out);
COLD int entry_refuse_stale(const shoal_registry *registry, shoal_entry_id id);

int entry_add(const shoal_registry *registry, struct card *card, shoal_entry_id *id);
void entry_drain(const shoal_registry *registry, shoal_entry_id id);

/* Does nothing unless that registration is there and is `owner`'s. */
void entry_vacate(const shoal_registry *registry, shoal_entry_id id, shoal_peer owner);

/* slots.c */

/* Makes a FREE slot OWNED, looking from `first` on. False if there is none. */
bool slot_claim(const shoal_registry *registry, uint32_t first, uint32_t *index);

/* False if the slot is no longer in `state`. */
bool slot_free(const shoal_registry *registry, struct slot *slot, uint64_t state);

/* Ends the request in a slot, in whatever phase it is, if it is `client`'s. */
void slot_give_up(const shoal_registry *registry, struct slot *slot, shoal_peer client);

/* After entries have gone: frees their ABANDONED slots, and wakes the clients of the others. */
void slots_release_orphans(const shoal_registry *registry);

/* Visits the outputs of a slot that was seen DONE, for as long as it stays in that state. */
void slot_each_output(const shoal_registry *registry, struct slot *slot, uint64_t state,
                      hold_visitor *visit, void *context);

/* manifests.c */

/* The manifests of a framework, and of a model that it can run. */
int manifests_find_pair(const shoal_registry *registry, const shoal_framework *given,
                        const char *name, const char *version, const struct manifest **framework,
                        const struct manifest **model);
shoal_model manifest_as_model(const struct manifest *manifest);
void manifests_check(const shoal_registry *registry, struct checker *checker);

/* For observers too, once the limits are known to fit the body. */
void registry_describe(const shoal_registry *registry, struct description *out);
