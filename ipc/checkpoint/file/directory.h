/* A directory of checkpoints, and how a new one is committed to it. */
#pragma once

#include "ipc/checkpoint/file/manifest.h"

struct file_name {
    char text[48];
};

struct file_name checkpoint_file_name(uint64_t step);

/* Of a save whose step was saved again, while deltas still need it. */
struct file_name base_file_name(uint64_t id);

/* Refuses NULL and "". */
int directory_check_path(const char *directory);

int directory_open(const char *path, int *directory);

/* Opens a file to read it, without hanging on a FIFO. SHOAL_ERR_NOT_FOUND if it is not there. */
int directory_open_file(int directory, const char *name, int *fd);

int directory_sync(int directory);

/* Numbers from the names of files, highest first. The caller frees them. */
struct listing {
    uint64_t *numbers;
    size_t count;
};

int directory_list_steps(int directory, struct listing *steps);
int directory_list_bases(int directory, struct listing *ids);

/* A file that is not yet a checkpoint. While it exists, other saves into its directory wait. */
struct draft {
    int directory;
    int fd;
    struct file_name name; /* empty unless the file exists under it */
    struct draft *next;    /* of this process's open drafts */
};

/*
 * Creates the directory if need be, takes its lock, clears litter, and refuses a folder that cannot
 * commit. The caller closes the draft even if this fails, and does not move it in between.
 */
int draft_open(struct draft *draft, const char *directory, uint64_t timeout);

/* Makes the file, which the caller has synced, the checkpoint of `step`. */
int draft_commit(struct draft *draft, uint64_t step);

/* Removes the file unless it was committed. */
void draft_close(struct draft *draft);
