/* The command line. */
#pragma once

#include <getopt.h>
#include <stdint.h>

#include "program.h"

#define MAX_WORKERS 64 /* loaders, and trainers */

struct flags {
    const char *data;
    const char *checkpoint; /* NULL for none */
    unsigned loaders, trainers;
    const char *trainers_name; /* what the command line calls that number of batches in a step */
    uint64_t epochs, seed;
    double save_every; /* seconds between saves, beside those after each epoch; 0 for none */
    /* Under `shoal run`: the launcher's domain and this process's rank. Otherwise NULL and 0. */
    const char *launch;
    unsigned rank;
};

/* Exits with 0 after --help, and with 2 and a message after a mistake. */
void flags_parse(int argc, char **argv, struct flags *flags);

/* The rest is the part of the command line that shoal-pipeline has too. */

#define JOB_DEFAULTS .data = DEFAULT_DATA, .loaders = 2, .epochs = 10, .seed = 1

/* clang-format off */
#define JOB_OPTIONS \
    {"data", required_argument, NULL, 'd'}, \
    {"loaders", required_argument, NULL, 'l'}, \
    {"epochs", required_argument, NULL, 'e'}, \
    {"seed", required_argument, NULL, 's'}, \
    {"checkpoint", required_argument, NULL, 'c'}, \
    {"save-every", required_argument, NULL, 'S'}, \
    {"help", no_argument, NULL, 'h'}
/* clang-format on */

#define JOB_HELP                                                                                   \
    "  --data DIR        a folder of IDX files, gzipped or not; DIR/PREFIX picks one of several\n" \
    "                    sets (default " DEFAULT_DATA ")\n"                                        \
    "  --loaders N       processes that build batches, 1 to 64 (default 2)\n"                      \
    "  --epochs N        passes over the training set (default 10)\n"                              \
    "  --seed N          decides the first weights and the order of samples (default 1)\n"         \
    "  --checkpoint DIR  save there after each epoch and on SIGTERM, and resume from there\n"      \
    "  --save-every S    also save every S seconds, such as 30 or 0.5\n"                           \
    "  -h, --help        print this\n"

/* Reads on to --help or an option of the caller's own, and returns it. 0 after the last. */
int flags_next(int argc, char **argv, const struct option *options, struct flags *flags);
