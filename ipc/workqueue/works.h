/* A work queue's list of works, and how it is sliced into items. */
#pragma once

#include "ipc/workqueue/layout.h"

struct works {
    const struct work_entry *entries;
    const char *bytes;
    const char *prefix; /* ends with a NUL */
};

struct works works_of(const struct workqueue_header *header, const struct workqueue_config *config);

/* Sets the count, and the other fields that follow from the list. */
void works_measure(const shoal_workqueue_options *options, struct workqueue_config *config);
void works_store(struct workqueue_header *header, const shoal_workqueue_options *options);

/* For joiners: what they leave out is accepted. */
int works_match(const struct object *queue, const shoal_workqueue_options *asked);

/* For restores: all must be the same but the prefix, since data may move between runs. */
int works_match_saved(const struct object *queue, const shoal_workqueue_options *saved);

size_t works_read_size(const struct workqueue_config *config);
void works_check(const struct object *queue, const struct workqueue_config *config,
                 struct checker *checker);
