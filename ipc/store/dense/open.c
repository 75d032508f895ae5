/* Opening a variable: its options, its name, and whether one that exists will do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/store/dense/body.h"
#include "ipc/store/scope.h"
#include "shm/base/options.h"

#define SHARD_INFIX "/part_"

shoal_variable_options variable_options_like(const shoal_tensor_info *like)
{
    shoal_variable_options options = {
        .size = sizeof(options),
        .dtype = like->dtype,
        .ndim = like->ndim ? like->ndim : SHOAL_SCALAR,
    };

    memcpy(options.shape, like->shape, (size_t)like->ndim * sizeof(*like->shape));
    return options;
}

static int check_options(const shoal_variable_options *options)
{
    const shoal_initializer_kind kind = options->initializer.kind;

    if (options->fill && (options->value || kind))
        return fail(SHOAL_ERR_INVALID, "give `fill` or %s, not both",
                    kind ? "an initializer" : "a value");
    if (options->value && kind && (kind != SHOAL_INIT_CONSTANT || options->initializer.value != 0))
        return fail(SHOAL_ERR_INVALID, "give a value or an initializer, not both");
    if (!options->value && options->value_bytes)
        return fail(SHOAL_ERR_INVALID, "value_bytes is given without a value");
    return shape_check(options->ndim, options->shape);
}

struct shards_text {
    char text[64];
};

static struct shards_text shards_text(const struct layout *layout)
{
    struct shards_text out = {"no shards"};

    if (layout->partitioned)
        (void)snprintf(out.text, sizeof(out.text), "%u shard%s along axis %u%s", layout->shards,
                       layout->shards > 1 ? "s" : "", layout->axis,
                       layout->by_mod ? " by mod" : "");
    return out;
}

/* If `roughly`, it asks only that both are partitioned or neither is. */
static int match_shards(const char *name, const struct layout *layout,
                        const shoal_partitioner *partitioner, bool roughly, const char *asker)
{
    struct layout asked;
    int rc;

    if (roughly &&
        layout->partitioned == (layout->ndim && partitioner->kind > SHOAL_PARTITION_NONE))
        return 0;
    if ((rc = layout_make(layout->dtype, layout->ndim, layout->shape, partitioner, &asked)))
        return fail_within(rc, "variable '%s'", name);
    if (asked.partitioned == layout->partitioned && asked.shards == layout->shards &&
        asked.axis == layout->axis && asked.by_mod == layout->by_mod)
        return 0;
    return fail(SHOAL_ERR_MISMATCH, "variable '%s' has %s, but %s asks for %s", name,
                shards_text(layout).text, asker, shards_text(&asked).text);
}

static int match(const char *name, const struct layout *layout, const shoal_optimizer *optimizer,
                 const shoal_variable_options *options, const char *asker)
{
    const shoal_partitioner *partitioner = &options->partitioner;
    int rc;

    if (partitioner->kind && (rc = match_shards(name, layout, partitioner, true, asker)))
        return rc;
    if (!shape_matches(layout->ndim, layout->shape, options->ndim, options->shape))
        return fail(SHOAL_ERR_SHAPE, "variable '%s' has shape [%s], but %s asks for [%s]", name,
                    shape_text(layout->ndim, layout->shape).text, asker,
                    shape_text(shape_rank(options->ndim), options->shape).text);
    if (options->dtype && options->dtype != layout->dtype)
        return fail(SHOAL_ERR_DTYPE, "variable '%s' is %s, but %s asks for %s", name,
                    shoal_dtype_name(layout->dtype), asker, shoal_dtype_name(options->dtype));
    if (partitioner->kind && (rc = match_shards(name, layout, partitioner, false, asker)))
        return rc;
    if (options->optimizer.kind && (rc = optimizer_match(&options->optimizer, optimizer)))
        return fail_within(rc, "variable '%s' is not what %s asks for", name, asker);
    return 0;
}

int variable_match(const struct object *variable, const shoal_variable_options *options,
                   const char *asker)
{
    const struct variable_body *body = variable->body;

    return match(variable->name, &body->layout, &body->optimizer.resolved, options, asker);
}

struct request {
    shoal_domain *domain;
    const shoal_variable_options *asked;
    shoal_scope scoped; /* the full name, and what the scope adds */
    shoal_optimizer optimizer;
    const struct variable_loader *loading;
};

/* SHOAL_ERR_NOT_FOUND unless there is a variable of this name. */
static int find(const struct request *request, const char *name, uint64_t timeout,
                struct object *object)
{
    int rc = object_open_within(request->domain, &variable_kind, name, SHOAL_JOIN, timeout, object);

    return rc == SHOAL_ERR_KIND ? SHOAL_ERR_NOT_FOUND : rc;
}

/* Cuts "/part_7" off the end of `name` and returns the 7, or returns -1. */
static int cut_shard_number(char *name)
{
    char *last = strrchr(name, '/'), again[sizeof(SHARD_INFIX) + 24];
    long number;

    if (!last || last == name || strncmp(last, SHARD_INFIX, strlen(SHARD_INFIX)))
        return -1;
    number = strtol(last + strlen(SHARD_INFIX), NULL, 10);
    (void)snprintf(again, sizeof(again), SHARD_INFIX "%ld", number);
    if (number < 0 || number >= SHOAL_MAX_SHARDS || strcmp(again, last))
        return -1;
    *last = '\0';
    return (int)number;
}

/* SHOAL_ERR_NOT_FOUND if the name is no shard's. */
static int join_shard(shoal_variable *variable, const struct request *request)
{
    const char *name = request->scoped.name;
    char whole[SHOAL_MAX_NAME + 1];
    int shard = cut_shard_number(memcpy(whole, name, strlen(name) + 1)), rc;
    const struct layout *layout;

    if (shard < 0)
        return SHOAL_ERR_NOT_FOUND;
    if ((rc = find(request, whole, variable->timeout, &variable->object)))
        return rc;
    layout = &body_of(variable)->layout;
    if (!layout->partitioned || (uint32_t)shard >= layout->shards)
        return SHOAL_ERR_NOT_FOUND;
    if (request->scoped.mode == SHOAL_CREATE)
        return fail(SHOAL_ERR_EXISTS, "'%s' exists, as a shard of variable '%s'", name, whole);
    memcpy(variable->object.name, name, strlen(name) + 1);
    if ((rc = handle_hold_shard(variable, (uint32_t)shard)))
        return rc;
    return match(name, &variable->planes[0].layout, &(shoal_optimizer){0}, request->asked,
                 "the caller");
}

static int refuse_stray_shard(const shoal_variable *variable, const struct request *request)
{
    char name[SHOAL_MAX_NAME + sizeof(SHARD_INFIX "0")];
    struct object stray;
    int rc;

    memcpy(stpcpy(name, request->scoped.name), SHARD_INFIX "0", sizeof(SHARD_INFIX "0"));
    if (strlen(name) > SHOAL_MAX_NAME)
        return 0;
    if ((rc = find(request, name, variable->timeout, &stray)))
        return rc == SHOAL_ERR_NOT_FOUND ? 0 : rc;
    object_close(&stray);
    return fail(SHOAL_ERR_MISMATCH,
                "cannot create variable '%s': '%s' is a variable of its own; delete that first",
                request->scoped.name, name);
}

static int create(shoal_variable *variable, const struct request *request)
{
    shoal_variable_options options = *request->asked;
    int rc;

    options.dtype = request->scoped.dtype;
    options.partitioner = request->scoped.partitioner;
    options.optimizer = request->optimizer;
    if (!options.value)
        options.initializer = request->scoped.initializer;
    if (request->loading)
        return variable_build(variable, &options, request->loading);
    return (rc = refuse_stray_shard(variable, request)) ? rc
                                                        : variable_build(variable, &options, NULL);
}

/* A name that is held in the other form, whole or partitioned, is a mismatch first of all. */
static int refuse_existing(shoal_variable *variable, const struct request *request)
{
    const char *name = request->scoped.name;
    int rc = 0;

    if (!request->loading && !find(request, name, variable->timeout, &variable->object))
        rc = match_shards(name, &body_of(variable)->layout, &request->scoped.partitioner, true,
                          "the caller");
    return rc ? rc
              : fail(
                    SHOAL_ERR_EXISTS,
                    "domain '%s' already has something called '%s'; join it, or reuse in its scope",
                    request->domain->name, name);
}

static int create_or_join(shoal_variable *variable, const struct request *request)
{
    for (;;) {
        int rc = object_open_within(request->domain, &variable_kind, request->scoped.name,
                                    request->scoped.mode, variable->timeout, &variable->object);

        if (rc == OBJECT_CLAIMED)
            return create(variable, request);
        if (rc == SHOAL_ERR_EXISTS)
            return refuse_existing(variable, request);
        if (rc || (rc = variable_match(&variable->object, request->asked, "the caller")))
            return rc;
        if ((rc = handle_hold_all(variable)) != SHOAL_ERR_NOT_FOUND)
            return rc;
        /* It was deleted just now, so the name is free or another variable's. */
        handle_let_go(variable);
    }
}

static int attach(void *handle, const struct opening *opening)
{
    const shoal_variable_options *asked = opening->options;
    const shoal_scope own = {.mode = asked->mode,
                             .dtype = asked->dtype,
                             .initializer = asked->initializer,
                             .partitioner = asked->partitioner};
    struct request request = {.domain = opening->domain, .asked = asked, .loading = opening->more};
    shoal_variable *variable = handle;
    int rc = scope_resolve(asked->scope, opening->name, &own, &request.scoped);

    if (rc)
        return rc;
    if ((rc = check_options(asked)) ||
        (rc = optimizer_resolve(&asked->optimizer, &request.optimizer)))
        return fail_within(rc, "variable '%s'", request.scoped.name);
    variable->timeout = asked->timeout ? asked->timeout : SHOAL_FOREVER;
    if (!request.loading && (rc = join_shard(variable, &request)) != SHOAL_ERR_NOT_FOUND)
        return rc;
    handle_let_go(variable);
    return create_or_join(variable, &request);
}

static void close_handle(void *handle)
{
    shoal_variable_close(handle);
}

static const struct handle_type variable_handle = {
    sizeof(shoal_variable), SIZES(shoal_variable_options), attach, close_handle};

int shoal_variable_open(shoal_domain *domain, const char *name,
                        const shoal_variable_options *options, shoal_variable **variable)
{
    return handle_open(&variable_handle, (struct opening){.domain = domain, .name = name}, options,
                       variable);
}

int variable_create(shoal_domain *domain, const char *name, const shoal_variable_options *options,
                    const struct variable_loader *loader)
{
    shoal_variable_options creating = *options;
    shoal_variable *variable = NULL;
    int rc;

    creating.mode = SHOAL_CREATE;
    /* The domain's timeout stands in for an option that a restore does not have. */
    creating.timeout = domain->timeout;
    rc = handle_open(&variable_handle,
                     (struct opening){.domain = domain, .name = name, .more = loader}, &creating,
                     &variable);
    shoal_variable_close(variable);
    return rc;
}
