/* A command line, described by one table that also gives its help. */
#pragma once

#include <stdint.h>

#define DEFAULT_DATA "/usr/share/datasets/fashion-mnist"

/* A flag has one of the three variables, and what that holds at first is its default. */
struct flag {
    const char *name;  /* "--epochs" */
    const char *value; /* "N" or "S"; for a text, "DIR", "FILE" or some other word */
    const char *help;
    const char **text;
    double *seconds;
    uint64_t *number, low, high;
};

struct usage {
    const char *program, *about, *example;
};

/*
 * `flags` ends with an empty entry. Exits with 0 after --help and --version, and with 2 and a
 * message after a mistake.
 */
void arguments_parse(int argc, char **argv, const struct usage *usage, const struct flag *flags);

/* Exits with 2 and a message about `what` if the text is no such number. */
uint64_t argument_number(const char *what, const char *text, uint64_t low, uint64_t high);
