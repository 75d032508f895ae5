/* Semantic versions, and constraints on them. docs/registry.md has the grammar. */
#pragma once

#include "shm/base/error.h"

#define SEMVER_PARTS 3

struct semver {
    uint64_t parts[SEMVER_PARTS];
    const char *prerelease; /* points into the text */
    size_t prerelease_size;
};

/* False if `text` is no version. Neither this nor semver_compare() leaves a message. */
bool semver_parse(const char *text, struct semver *version);
int semver_compare(const struct semver *left, const struct semver *right);

/* The same as semver_parse(), but says why not. */
int semver_require(const char *text, struct semver *version);

/* SHOAL_ERR_INVALID, naming the place, unless the whole of `constraint` is well formed. */
int constraint_check(const char *constraint);

/* For a constraint that has passed the check. */
bool constraint_admits(const char *constraint, const struct semver *version);
