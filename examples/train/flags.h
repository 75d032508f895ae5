/* The command line. */
#pragma once

#include <stdint.h>

#define MAX_WORKERS 64 /* loaders, and trainers */

struct flags {
    const char *data;
    const char *checkpoint; /* NULL for none */
    unsigned loaders, trainers;
    uint64_t epochs, seed;
    double save_every; /* seconds between saves, beside those after each epoch; 0 for none */
    /* Under `shoal run`: the launcher's domain and this process's rank. Otherwise NULL and 0. */
    const char *launch;
    unsigned rank;
};

/* Exits with 0 after --help, and with 2 and a message after a mistake. */
void flags_parse(int argc, char **argv, struct flags *flags);
