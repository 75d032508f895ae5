/* Manifests of frameworks and models: one array that only grows, under a lock for writers. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/registry/registry.h"
#include "shm/base/options.h"
#include "shm/lock.h"

/* Pairs with append(). */
static uint32_t count_of(const shoal_registry *registry)
{
    return min_u64(load_acquire(&registry->header->manifest_count), registry->limits.manifests);
}

#define for_each_manifest(registry, each)                           \
    for (const struct manifest *(each) = (registry)->manifests,     \
                               *end_ = (each) + count_of(registry); \
         (each) < end_; (each)++)

static bool is_model(const struct manifest *manifest)
{
    return *manifest->framework;
}

static const struct manifest *find(const shoal_registry *registry, const char *canonical)
{
    for_each_manifest(registry, manifest)
        if (!strncmp(manifest->canonical, canonical, sizeof(manifest->canonical)))
            return manifest;
    return NULL;
}

static int append(const shoal_registry *registry, const struct manifest *manifest)
{
    uint32_t count = count_of(registry);

    if (find(registry, manifest->canonical))
        return fail(SHOAL_ERR_EXISTS, "registry '%s' already has the manifest '%s'",
                    registry->object.name, manifest->canonical);
    if (count == registry->limits.manifests)
        return fail(SHOAL_ERR_LIMIT,
                    "registry '%s' has no room for '%s': it has its limit of %u manifests; create "
                    "it with more",
                    registry->object.name, manifest->canonical, count);
    registry->manifests[count] = *manifest;
    store_release(&registry->header->manifest_count, count + 1);
    return 0;
}

static int add(const shoal_registry *registry, const struct manifest *manifest)
{
    shoal_domain *domain = registry->object.domain;
    struct lock *lock = &registry->header->manifest_lock;
    int rc = lock_acquire(domain, lock, "a registry's manifests", domain->timeout);

    if (rc < 0)
        return rc;
    rc = append(registry, manifest);
    lock_release(lock);
    return rc;
}

static int read_framework(const shoal_registry *registry, const shoal_framework *given,
                          struct title *title)
{
    shoal_framework framework;
    int rc;

    if ((rc = object_enter(registry)) || (rc = options_read(&framework, given)))
        return rc;
    rc = title_set(title, framework.name, framework.version);
    return rc ? fail_within(rc, "registry '%s': bad framework", registry->object.name) : 0;
}

int shoal_registry_add_framework(shoal_registry *registry, const shoal_framework *framework)
{
    struct manifest manifest = {0};
    int rc = read_framework(registry, framework, &manifest.title);

    if (rc)
        return rc;
    memcpy(manifest.canonical, title_canonical(&manifest.title).text, sizeof(struct canonical));
    return add(registry, &manifest);
}

static bool runs_on(const struct manifest *model, const struct title *framework)
{
    struct semver version;

    return same_when_clean(model->framework, framework->name) &&
           semver_parse(framework->version, &version) &&
           version_meets(framework->version, model->constraint);
}

static void name_model(const struct title *framework, struct manifest *model)
{
    (void)snprintf(model->canonical, sizeof(model->canonical), "%s/%s",
                   title_canonical(framework).text, title_canonical(&model->title).text);
}

static int fill_model(const shoal_model *model, struct manifest *manifest)
{
    struct title framework;
    struct semver version;
    int rc;

    if ((rc = title_set(&manifest->title, model->name, model->version)) ||
        (!same_when_clean(manifest->title.version, LATEST) &&
         (rc = semver_require(manifest->title.version, &version))) ||
        (rc = constraint_set(manifest->constraint, model->constraint)) ||
        (rc = modality_set(manifest->modality, model->modality, SHOAL_MODALITY_GENERAL)))
        return rc;
    if ((rc = title_set(&framework, model->framework, NULL)))
        return fail_within(rc, "its framework");
    memcpy(manifest->framework, framework.name, sizeof(manifest->framework));
    return 0;
}

int shoal_registry_add_model(shoal_registry *registry, const shoal_model *model)
{
    const struct title *best = NULL;
    struct manifest manifest = {0};
    shoal_model whole;
    int rc;

    if ((rc = object_enter(registry)) || (rc = options_read(&whole, model)))
        return rc;
    if ((rc = fill_model(&whole, &manifest)))
        return fail_within(rc, "registry '%s': bad model '%s'", registry->object.name,
                           manifest.title.name);
    for_each_manifest(registry, other)
        if (!is_model(other) && runs_on(&manifest, &other->title) &&
            (!best || version_rank(other->title.version, best->version) > 0))
            best = &other->title;
    if (!best)
        return fail(SHOAL_ERR_NOT_FOUND,
                    "registry '%s': model '%s' needs framework '%s' at '%s'; add such a one first",
                    registry->object.name, manifest.title.name, manifest.framework,
                    manifest.constraint);
    name_model(best, &manifest);
    return add(registry, &manifest);
}

static shoal_framework as_framework(const struct manifest *manifest)
{
    return (shoal_framework){sizeof(shoal_framework), manifest->title.name, manifest->title.version,
                             manifest->canonical};
}

shoal_model manifest_as_model(const struct manifest *manifest)
{
    return (shoal_model){sizeof(shoal_model), manifest->title.name, manifest->title.version,
                         manifest->framework, manifest->constraint, manifest->modality,
                         manifest->canonical};
}

static int find_framework(const shoal_registry *registry, const struct title *title,
                          const struct manifest **found)
{
    if ((*found = find(registry, title_canonical(title).text)))
        return 0;
    return fail(SHOAL_ERR_NOT_FOUND, "registry '%s' has no manifest of the framework '%s'",
                registry->object.name, title_canonical(title).text);
}

int shoal_registry_find_framework(shoal_registry *registry, const char *name, const char *version,
                                  shoal_framework *framework)
{
    const struct manifest *found;
    shoal_framework whole;
    struct title title;
    int rc;

    if ((rc = object_enter(registry)) || (rc = title_set(&title, name, version)) ||
        (rc = find_framework(registry, &title, &found)))
        return rc;
    whole = as_framework(found);
    return report_write(framework, &whole);
}

/* One that was added for this very framework comes before others that it can run. */
static int find_model(const shoal_registry *registry, const struct title *framework,
                      const char *name, const char *version, const struct manifest **found)
{
    const struct manifest *unmet = NULL;
    struct manifest wanted;
    struct semver parsed;
    int rc;

    if ((rc = title_set(&wanted.title, name, version)))
        return rc;
    if ((rc = semver_require(framework->version, &parsed)))
        return fail_within(rc, "framework '%s' cannot run model '%s'", framework->name, name);
    name_model(framework, &wanted);
    if ((*found = find(registry, wanted.canonical)))
        return 0;
    for_each_manifest(registry, model) {
        if (!is_model(model) || !same_when_clean(model->title.name, wanted.title.name) ||
            !same_when_clean(model->title.version, wanted.title.version))
            continue;
        if (runs_on(model, framework)) {
            *found = model;
            return 0;
        }
        unmet = model;
    }
    if (unmet)
        return fail(SHOAL_ERR_NOT_FOUND, "registry '%s': model '%s' needs '%s' at '%s', not '%s'",
                    registry->object.name, title_canonical(&wanted.title).text, unmet->framework,
                    unmet->constraint, title_canonical(framework).text);
    return fail(SHOAL_ERR_NOT_FOUND, "registry '%s' has no manifest of the model '%s'",
                registry->object.name, title_canonical(&wanted.title).text);
}

int shoal_registry_find_model(shoal_registry *registry, const shoal_framework *framework,
                              const char *name, const char *version, shoal_model *model)
{
    const struct manifest *found;
    struct title title;
    shoal_model whole;
    int rc;

    if ((rc = read_framework(registry, framework, &title)) ||
        (rc = find_model(registry, &title, name, version, &found)))
        return rc;
    whole = manifest_as_model(found);
    return report_write(model, &whole);
}

int manifests_find_pair(const shoal_registry *registry, const shoal_framework *given,
                        const char *name, const char *version, const struct manifest **framework,
                        const struct manifest **model)
{
    struct title title;
    int rc;

    if ((rc = read_framework(registry, given, &title)) ||
        (rc = find_framework(registry, &title, framework)))
        return rc;
    return find_model(registry, &(*framework)->title, name, version, model);
}

static int compare_manifests(const void *left, const void *right)
{
    return strcmp((*(const struct manifest *const *)left)->canonical,
                  (*(const struct manifest *const *)right)->canonical);
}

/* Exactly one of the visitors is given. */
static int list(shoal_registry *registry, void (*visit_framework)(const shoal_framework *, void *),
                void (*visit_model)(const shoal_model *, void *), void *context)
{
    const struct manifest **sorted;
    int rc = object_enter(registry);
    size_t count = 0;

    if (rc)
        return rc;
    if (!visit_framework && !visit_model)
        return fail_null("the visitor");
    if (!(sorted = malloc(registry->limits.manifests * sizeof(void *))))
        return fail_no_heap();
    for_each_manifest(registry, manifest)
        sorted[count++] = manifest;
    qsort(sorted, count, sizeof(void *), compare_manifests);
    for (size_t i = 0; i < count; i++) {
        shoal_framework framework = as_framework(sorted[i]);
        shoal_model model = manifest_as_model(sorted[i]);

        if (visit_model && is_model(sorted[i]))
            visit_model(&model, context);
        if (visit_framework && !is_model(sorted[i]))
            visit_framework(&framework, context);
    }
    free(sorted);
    return 0;
}

int shoal_registry_list_frameworks(shoal_registry *registry,
                                   void (*visit)(const shoal_framework *, void *context),
                                   void *context)
{
    return list(registry, visit, NULL, context);
}

int shoal_registry_list_models(shoal_registry *registry,
                               void (*visit)(const shoal_model *, void *context), void *context)
{
    return list(registry, NULL, visit, context);
}

void manifests_check(const shoal_registry *registry, struct checker *checker)
{
    uint32_t count = load_acquire(&registry->header->manifest_count);

    if (count > registry->limits.manifests)
        check_fail(checker, count, "registry '%s' counts more manifests than it has room for",
                   registry->object.name);
    for_each_manifest(registry, manifest)
        if (!*manifest->title.name || find(registry, manifest->canonical) != manifest)
            check_fail(checker, count, "registry '%s': manifest %td is empty, or repeats another",
                       registry->object.name, manifest - registry->manifests);
}
