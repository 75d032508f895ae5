/* The figures of a registry and its servers. */
#include <stdio.h>

#include "ipc/registry/registry.h"

static void describe_server(const shoal_registry *registry, uint32_t index, struct description *out)
{
    const struct entry *entry = &registry->entries[index];
    uint64_t state = atomic_load(&entry->state), load = 0;
    struct card card;
    char label[16];

    if (entry_phase(state) < ENTRY_LIVE)
        return;
    words_read(&card, entry->card, CARD_WORDS);
    for (uint32_t word = 0; word < registry->bitmap_words; word++)
        load += (uint64_t)__builtin_popcountll(load_relaxed(&entry_bitmap(registry, index)[word]));
    if (atomic_load(&entry->state) != state)
        return;
    figure_part(out, "server", label, (size_t)snprintf(label, sizeof(label), "%u", index),
                entry_id(index, state));
    figure_text(out, "predictor", "%.*s:%.*s", SHOAL_MAX_PREDICTOR_NAME, card.title.name,
                SHOAL_MAX_PREDICTOR_VERSION, card.title.version);
    figure_peer(out, "process", entry_owner(state));
    figure_level(out, "load", load);
    figure_level(out, "draining", entry_phase(state) == ENTRY_DRAINING);
}

void registry_describe(const shoal_registry *registry, struct description *out)
{
    uint64_t servers = 0, in[8] = {0}; /* each phase */

    for (uint32_t index = 0; index < registry->limits.servers; index++)
        servers += entry_phase(atomic_load(&registry->entries[index].state)) == ENTRY_LIVE;
    for (uint32_t index = 0; index < registry->limits.requests; index++)
        in[slot_phase(atomic_load(&registry->slots[index].state))]++;
    figure_level(out, "servers", servers);
    figure_level(out, "queued", in[SLOT_QUEUED]);
    figure_level(out, "running", in[SLOT_RUNNING] + in[SLOT_ABANDONED]);
    figure_level(out, "uncollected", in[SLOT_DONE]);
    figure_total(out, "calls", atomic_load(&registry->header->tickets));
    for (uint32_t index = 0; index < registry->limits.servers; index++)
        describe_server(registry, index, out);
}
