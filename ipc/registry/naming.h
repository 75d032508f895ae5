/* Names as the registry stores and compares them, and the choice of the highest version. */
#pragma once

#include <shoal/registry.h>

#include "ipc/registry/semver.h"

#define LATEST "latest"

/* A name and a version, as they were given. */
struct title {
    char version[SHOAL_MAX_PREDICTOR_VERSION + 1];
    char name[SHOAL_MAX_PREDICTOR_NAME + 1];
};

struct canonical {
    char text[SHOAL_MAX_CANONICAL_NAME + 1];
};

/* Checks both. A version that is NULL or empty becomes LATEST. */
int title_set(struct title *title, const char *name, const char *version);
struct canonical title_canonical(const struct title *title);

/* Whether two names, or two versions, are the same in canonical form. */
bool same_when_clean(const char *one, const char *other);

/* Both check what they copy. NULL gives `otherwise`; and LATEST, which is allowed here. */
int modality_set(char modality[SHOAL_MAX_MODALITY + 1], const char *given, const char *otherwise);
int constraint_set(char constraint[SHOAL_MAX_CONSTRAINT + 1], const char *given);

/* For a constraint from constraint_set(). Only LATEST admits a version that is not semantic. */
bool version_meets(const char *version, const char *constraint);

/* Orders versions that have met one constraint. LATEST is the lowest. */
int version_rank(const char *left, const char *right);
