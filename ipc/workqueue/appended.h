/* The ring of appended items. appended.c has the protocol. */
#pragma once

#include "ipc/workqueue/leases.h"

/* A text is good only if its owner is afterwards seen unchanged, but it is always safe to read. */
static inline size_t text_size(const struct text *text, const struct workqueue_config *config)
{
    return min_u64(load_acquire(&text->size), config->append_size); /* as in text_read() */
}

void text_read(const struct text *text, size_t size, char *bytes);
void text_write(struct text *text, const char *bytes, size_t size);

struct text *appended_cell_text(struct workqueue_header *header, uint32_t cell);

/* The item at a position in the stamp's era, or NULL. Good while the cursor has not passed it. */
const struct text *appended_find(struct workqueue_header *header, uint64_t stamp,
                                 uint64_t position);

/* Copies that item into the text of a CLAIMED cell. False if there is none. */
bool appended_copy_to_cell(struct workqueue_header *header, uint64_t stamp, uint64_t position,
                           uint32_t cell);

/* What lies ahead of the cursor. */
enum supply {
    SUPPLY_READY,
    SUPPLY_AWAITED,
    SUPPLY_OVER,
};

/* Where the next append would go. */
struct tail {
    uint64_t position;
    bool sealed;
};

/* These mean something only if front_holds() afterwards. */
enum supply appended_supply(struct workqueue_header *header, struct front front);
struct tail appended_peek_tail(struct workqueue_header *header,
                               const struct workqueue_config *config, struct front front);

static inline struct tail appended_tail(struct workqueue_header *header, struct front front)
{
    return appended_peek_tail(header, &header->config, front);
}

/*
 * For a restore, whose cursor is marked. `front` is what it will be afterwards. Refilling fails if
 * no buffer is free.
 */
void appended_wipe(struct workqueue_header *header, struct front front);
bool appended_refill(const struct object *queue, struct front front, uint64_t position,
                     const char *bytes, size_t size);
void appended_reseal(struct workqueue_header *header, struct front front, uint64_t position);

void appended_recover(struct workqueue_header *header, shoal_peer dead);
void appended_check(const struct object *queue, const struct workqueue_config *config,
                    struct checker *checker);
