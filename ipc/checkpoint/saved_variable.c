/*
 * A variable is saved as one tensor under its own name, and each slot of its optimizer as another,
 * whatever the shards. So it can be restored into any other shards.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/saved_optimizer.h"
#include "ipc/store/dense/body.h"

#define TRAITS_PART "traits"
#define BUFFER_BYTES (256 * KiB)

/* What it takes to create it again, in the order of the file. Left out if all are 0. */
struct traits {
    uint64_t shards, axis, by_mod, same_node, not_trainable;
};

/* For fill(). The planes are the first parts. */
struct notes {
    struct layout layouts[MAX_PLANES];
    uint64_t shards[]; /* their places in the segment, plane by plane */
};

static const char *part_of(const shoal_variable_info *info, uint32_t plane)
{
    return plane ? info->slots[plane - 1] : "";
}

static int hold_plane(struct plan *plan, const shoal_variable *variable, uint32_t number,
                      struct notes *notes)
{
    const struct plane *plane = &variable->planes[number];
    struct heap *heap = variable->object.heap;
    hold_ref hold;
    int rc;

    notes->layouts[number] = plane->layout;
    for (uint32_t shard = 0; shard < plane->layout.shards; shard++) {
        if ((rc = hold_retain(heap, plane->pieces[shard].hold, &hold)) ||
            (rc = plan_hold(plan, tensor_handle(heap, hold))))
            return rc;
        notes->shards[number * notes->layouts[0].shards + shard] =
            heap_offset_of(heap, plane->pieces[shard].data);
    }
    return 0;
}

static int plan_plane(struct plan *plan, const char *part, const struct plane *plane)
{
    const struct layout *layout = &plane->layout;
    shoal_tensor_info info = layout_info(layout);
    struct run run;
    int rc;

    if (layout->shards > 1 && (layout->by_mod || layout->axis))
        return plan_elements(plan, part, &info);
    rc = plan_shared(plan, part, &info);
    for (uint64_t done = 0; !rc && done < layout->elements; done += run.count) {
        run = layout_run(layout, done, layout->elements - done);
        rc = plan_range(plan, run_data(plane, run), run.count * layout->size);
    }
    return rc;
}

static void fill(const struct object *object, const void *context, uint32_t part, uint64_t first,
                 uint64_t count, void *to)
{
    const struct notes *notes = context;
    const struct layout *layout = &notes->layouts[part];
    const uint64_t *shards = notes->shards + (size_t)part * notes->layouts[0].shards;
    struct run run;

    for (uint64_t done = 0; done < count; done += run.count) {
        run = layout_run(layout, first + done, count - done);
        memcpy((char *)to + done * layout->size,
               domain_at(object->domain, shards[run.shard] + run.offset * layout->size),
               run.count * layout->size);
    }
}

static int plan_traits(struct plan *plan, const shoal_variable_info *info)
{
    const shoal_partitioner *partitioner = &info->partitioner;
    struct traits traits = {(uint64_t)partitioner->shards, (uint64_t)partitioner->axis,
                            partitioner->by_mod, partitioner->same_node, !info->trainable};
    shoal_tensor_info part = {.data = &traits,
                              .dtype = SHOAL_INT64,
                              .ndim = 1,
                              .shape = {sizeof(traits) / sizeof(uint64_t)}};

    return traits.shards || traits.not_trainable ? plan_copy(plan, TRAITS_PART, &part) : 0;
}

static int plan_handle(shoal_variable *variable, struct plan *plan)
{
    shoal_variable_info info = {.size = sizeof(info)};
    size_t shards = (size_t)variable->plane_count * variable->planes[0].layout.shards;
    struct notes *notes = plan_notes(plan, sizeof(*notes) + shards * sizeof(*notes->shards));
    int rc = notes ? shoal_variable_describe(variable, &info) : fail_no_heap();

    for (uint32_t plane = 0; !rc && plane < variable->plane_count; plane++)
        if (!(rc = hold_plane(plan, variable, plane, notes)))
            rc = plan_plane(plan, part_of(&info, plane), &variable->planes[plane]);
    if (rc || (rc = plan_optimizer(plan, &info.optimizer, info.updates)))
        return rc;
    return plan_traits(plan, &info);
}

static int plan_variable(const struct object *object, struct plan *plan)
{
    shoal_variable *variable;
    int rc;

    if (!variable_is_saved(object))
        return LEFT_OUT;
    if ((rc = variable_adopt(object, &variable)))
        return rc == SHOAL_ERR_NOT_FOUND ? LEFT_OUT : rc;
    rc = plan_handle(variable, plan);
    shoal_variable_close(variable);
    return rc;
}

static uint64_t estimate(const struct object *object)
{
    const struct variable_body *body = object->body;
    struct layout layouts[MAX_PLANES];
    uint64_t bytes = 0;

    for (uint32_t i = plane_layouts(&body->layout, &body->optimizer.resolved, layouts); i--;)
        bytes += layouts[i].elements * layouts[i].size;
    return variable_is_saved(object) ? bytes : 0;
}

/* A record, with the options that would create it. */
struct saved {
    const struct source *source;
    shoal_variable_options options;
    uint64_t updates;
};

static int refuse(const struct source *source, const char *what)
{
    return fail(SHOAL_ERR_CORRUPT, "variable '%s' has %s", source->name, what);
}

static int read_traits(const struct source *source, shoal_variable_options *options)
{
    struct traits traits;
    int rc;

    if (!source_find(source, TRAITS_PART))
        return 0;
    if ((rc = source_read(source, TRAITS_PART, 0, sizeof(traits), &traits)))
        return rc;
    if (traits.shards > INT32_MAX || traits.axis >= SHOAL_MAX_DIMS)
        return refuse(source, "impossible shards");
    if (traits.shards)
        options->partitioner = (shoal_partitioner){.kind = SHOAL_PARTITION_FIXED,
                                                   .axis = (int)traits.axis,
                                                   .shards = (int)traits.shards,
                                                   .by_mod = traits.by_mod,
                                                   .same_node = traits.same_node};
    options->not_trainable = traits.not_trainable;
    return 0;
}

static int check_slots(const struct source *source, const shoal_tensor_info *data,
                       const shoal_optimizer *optimizer)
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    uint64_t elements = data->bytes / shoal_dtype_size(data->dtype);
    uint64_t rows = data->ndim ? (uint64_t)data->shape[0] : 1;

    for (uint32_t i = 0, count = optimizer_slots(optimizer, slots); i < count; i++) {
        const shoal_tensor_info *slot = source_find(source, slots[i].name);

        if (!slot || slot->dtype != SHOAL_FLOAT32 ||
            slot->bytes / sizeof(float) != (slots[i].per_row ? rows : elements))
            return refuse(source, "slots that do not fit its optimizer");
    }
    return 0;
}

static int read_saved(const struct source *source, struct saved *saved)
{
    const shoal_tensor_info *data = source_find(source, "");
    int rc;

    if (!data)
        return refuse(source, "no tensor");
    *saved = (struct saved){.source = source, .options = variable_options_like(data)};
    if ((rc = read_traits(source, &saved->options)) ||
        (rc = source_optimizer(source, &saved->options.optimizer, &saved->updates)))
        return rc;
    return check_slots(source, data, &saved->options.optimizer);
}

static int check(const struct source *source, const struct object *variable)
{
    shoal_variable_options like;
    struct saved saved;
    bool carries;
    int rc = read_saved(source, &saved);

    if (rc || !variable)
        return rc;
    if (!variable_is_saved(variable))
        return LEFT_OUT;
    like = variable_options_like(source_find(source, ""));
    if ((rc = variable_match(variable, &like, "the checkpoint")))
        return rc;
    return optimizer_carries_over(source, &saved.options.optimizer,
                                  &((struct variable_body *)variable->body)->optimizer.resolved,
                                  &carries);
}

/* Long runs are read where they belong, and short ones through a buffer. */
static int load_plane(const struct source *source, const char *part, const shoal_variable *variable,
                      uint32_t number)
{
    const struct plane *plane = &variable->planes[number];
    uint64_t elements = plane->layout.elements, size = plane->layout.size, count;
    char *buffer = NULL;
    int rc = 0;

    for (uint64_t done = 0; !rc && done < elements; done += count) {
        struct run run = layout_run(&plane->layout, done, elements - done);

        count = min_u64(BUFFER_BYTES / size, elements - done);
        if (run.count >= count) {
            count = run.count;
            rc = source_read(source, part, done * size, count * size, run_data(plane, run));
        } else if (!buffer && !(buffer = malloc(BUFFER_BYTES))) {
            rc = fail_no_heap();
        } else if (!(rc = source_read(source, part, done * size, count * size, buffer))) {
            variable_copy_in(variable, number, done, count, buffer);
        }
    }
    free(buffer);
    return rc;
}

static int load(shoal_variable *variable, void *context)
{
    const struct saved *saved = context;
    shoal_variable_info info = {.size = sizeof(info)};
    bool carries;
    int rc;

    if ((rc = shoal_variable_describe(variable, &info)) ||
        (rc = optimizer_carries_over(saved->source, &saved->options.optimizer, &info.optimizer,
                                     &carries)))
        return rc;
    for (uint32_t plane = 0; plane < (carries ? variable->plane_count : 1); plane++)
        if ((rc = load_plane(saved->source, part_of(&info, plane), variable, plane)))
            return rc;
    if (!carries)
        return 0;
    return variable_set_progress(variable, saved->options.optimizer.learning_rate, saved->updates);
}

/* Only one with traits can have shards. */
static bool keeps(const struct source *source, const char *part)
{
    return !source_find(source, TRAITS_PART) &&
           (!*part ||
            (!source->options->weights_only && source_find(source, part)->dtype == SHOAL_FLOAT32));
}

static int create(const struct source *source, shoal_domain *domain)
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    struct saved saved;
    struct variable_loader loader = {load, &saved, {source_tensor(source, "")}};
    int rc = read_saved(source, &saved);

    if (rc)
        return rc;
    saved.options.placement = source->options->placement;
    for (uint32_t i = optimizer_slots(&saved.options.optimizer, slots); i; i--)
        loader.given[i] = source_tensor(source, slots[i - 1].name);
    return variable_create(domain, source->name, &saved.options, &loader);
}

static int overwrite(const struct source *source, const struct object *object)
{
    shoal_variable *variable = NULL;
    struct saved saved;
    int rc;

    if (!(rc = read_saved(source, &saved)) && !(rc = variable_adopt(object, &variable)))
        rc = load(variable, &saved);
    shoal_variable_close(variable);
    return rc;
}

const struct saved_kind saved_variable = {
    .name = "variable",
    .kind = &variable_kind,
    .has_views = true,
    .estimate = estimate,
    .plan = plan_variable,
    .fill = fill,
    .keeps = keeps,
    .check = check,
    .create = create,
    .overwrite = overwrite,
};
