/* The part of the command line that shoal-train and shoal-pipeline share. */
#pragma once

#include "arguments.h"

#define MAX_WORKERS 64 /* loaders, and trainers */

struct flags {
    const char *data;
    const char *checkpoint; /* NULL for none */
    uint64_t loaders, trainers;
    const char *trainers_name; /* what the command line calls that number of batches in a step */
    uint64_t epochs, seed;
    double save_every; /* seconds between saves, beside those after each epoch; 0 for none */
    /* Under `shoal run`: the launcher's domain and this process's rank. Otherwise NULL and 0. */
    const char *launch;
    unsigned rank;
};

/* `own` has up to eight of the program's own flags, and then an empty entry. */
void flags_parse(int argc, char **argv, const struct usage *usage, const struct flag *own,
                 struct flags *flags);
