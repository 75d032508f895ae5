/* A directory of checkpoints, and how a new one is committed to it. */
#pragma once

#include <shoal/checkpoint.h>

#include "shm/base/error.h"

struct file_name {
    char text[48];
};

struct file_name checkpoint_file_name(uint64_t step);

/* Refuses NULL and "". */
int directory_check_path(const char *directory);

/* Opens the file of `*step`, and replaces SHOAL_NEWEST with the step that it found. */
int directory_open_step(const char *directory, uint64_t *step, int *fd);

/* A file that is not yet a checkpoint. While it exists, other saves into its directory wait. */
struct draft {
    int directory;
    int fd;
    struct file_name name; /* empty unless the file exists under it */
};

/* The caller closes the draft even if this fails. */
int draft_open(struct draft *draft, const char *directory, uint64_t timeout);

/* Makes the file, which the caller has synced, the checkpoint of `step`. */
int draft_commit(struct draft *draft, uint64_t step);

/* Removes all but the last `keep` checkpoints up to `step`. */
int draft_prune(const struct draft *draft, uint64_t step, uint32_t keep);

/* Removes the file unless it was committed. */
void draft_close(struct draft *draft);
