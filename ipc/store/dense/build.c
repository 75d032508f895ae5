/* Creating a variable. body.h says what a death leaves. */
#include <string.h>

#include "ipc/store/dense/body.h"
#include "ipc/store/initializer.h"
#include "ipc/store/partition.h"

static int check_optimizer(const struct layout *layout, const shoal_variable_options *options)
{
    const shoal_optimizer_kind kind = options->optimizer.kind;

    if (kind && options->not_trainable)
        return fail(SHOAL_ERR_INVALID, "it has an optimizer, but is marked not_trainable");
    if (kind && !is_row_dtype(layout->dtype))
        return fail(SHOAL_ERR_DTYPE, "an optimizer needs float32, float16 or bfloat16, not %s",
                    shoal_dtype_name(layout->dtype));
    if (optimizer_needs_rows(kind) && layout->axis)
        return fail(SHOAL_ERR_INVALID, "%s works on whole rows, so partition along axis 0",
                    shoal_optimizer_name(kind));
    return 0;
}

static int check_value(const struct layout *layout, const shoal_variable_options *options)
{
    const size_t bytes = layout->elements * layout->size, given = options->value_bytes;
    const bool is_list = options->initializer.kind == SHOAL_INIT_CONSTANT;

    if (given == bytes || (is_list && given && given < bytes && given % layout->size == 0))
        return 0;
    return fail(is_list ? SHOAL_ERR_INVALID : SHOAL_ERR_SHAPE,
                "%s [%s] takes %zu bytes, but the value has %zu", shoal_dtype_name(layout->dtype),
                shape_text(layout->ndim, layout->shape).text, bytes, given);
}

static int allocate_plane(shoal_variable *variable, const struct layout *layout,
                          const shoal_variable_options *options)
{
    const struct plane *plane = &variable->planes[variable->plane_count];
    int rc = handle_add_plane(variable, layout);

    for (uint32_t i = 0; i < layout->shards && !rc; i++) {
        const struct layout piece = layout_of_shard(layout, i);
        const shoal_placement placement =
            layout->partitioned ? shard_placement(&options->partitioner, options->placement, i)
                                : options->placement;
        shoal_tensor tensor;

        if (!(rc = shoal_tensor_alloc(variable->object.domain, piece.dtype, piece.ndim, piece.shape,
                                      SHOAL_OPTIONS(tensor, .placement = placement), &tensor)) &&
            !(rc = tensor_ref(variable->object.heap, tensor, &plane->pieces[i].hold)))
            plane->pieces[i].data = hold_data(variable->object.heap, plane->pieces[i].hold);
    }
    return rc;
}

static bool can_share(const struct heap *heap, hold_ref given, const struct layout *layout)
{
    shoal_tensor_info info;

    return given && layout->shards == 1 &&
           !shoal_tensor_describe(tensor_handle(heap, given), &info) &&
           info.dtype == layout->dtype && info.ndim == layout->ndim &&
           !memcmp(info.shape, layout->shape, (size_t)info.ndim * sizeof(*info.shape));
}

static int share_plane(shoal_variable *variable, const struct layout *layout, hold_ref given)
{
    const struct plane *plane = &variable->planes[variable->plane_count];
    int rc;

    if ((rc = handle_add_plane(variable, layout)) ||
        (rc = hold_retain(variable->object.heap, given, &plane->pieces[0].hold)))
        return rc;
    plane->pieces[0].data = hold_data(variable->object.heap, given);
    return 0;
}

static void fill_plane(const struct plane *plane, const struct filler *filler)
{
    const struct layout *layout = &plane->layout;
    struct run run;

    for (uint64_t first = 0; first < layout->elements; first += run.count) {
        run = layout_run(layout, first, layout->elements - first);
        filler_elements(filler, first, run.count, layout->dtype, run_data(plane, run));
    }
}

static void fill_from_value(const shoal_variable *variable, const char *value, size_t bytes)
{
    const struct layout *layout = &variable->planes[0].layout;
    const uint64_t given = bytes / layout->size;

    variable_copy_in(variable, 0, 0, given, value);
    for (uint64_t i = given; i < layout->elements; i++)
        variable_copy_in(variable, 0, i, 1, value + bytes - layout->size);
}

static int fill_by_callback(const struct plane *plane, const shoal_variable_options *options)
{
    for (uint32_t i = 0; i < plane->layout.shards; i++) {
        shoal_shard shard = layout_shard(&plane->layout, i);
        int rc;

        shard.view.data = memset(plane->pieces[i].data, 0, shard.view.bytes);
        if ((rc = options->fill(&shard, options->context)))
            return fail(rc < 0 ? rc : SHOAL_ERR_INVALID, "its initializer returned %d", rc);
    }
    return 0;
}

/* Everything that can be refused is, before any memory is taken. */
static int plan(const char *name, const shoal_variable_options *options, bool draws,
                struct layout *layout, struct filler *filler)
{
    const shoal_dtype dtype = options->dtype ? options->dtype : SHOAL_FLOAT32;
    int rc;

    if (!shape_is_known(options->ndim, options->shape))
        return fail(SHOAL_ERR_INVALID, "it does not exist, and creating it takes its whole shape");
    if ((rc = layout_make(dtype, shape_rank(options->ndim), options->shape, &options->partitioner,
                          layout)) ||
        (rc = check_optimizer(layout, options)))
        return rc;
    if (!draws)
        return options->value ? check_value(layout, options) : 0;
    return filler_make(&options->initializer,
                       dtype_is_floating(dtype) ? SHOAL_INIT_GLOROT_UNIFORM : SHOAL_INIT_ZEROS,
                       name, dtype, layout->ndim, layout->shape, filler);
}

static int make_planes(shoal_variable *variable, const struct layout *data,
                       const shoal_variable_options *options, const hold_ref *given)
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    struct layout layouts[MAX_PLANES];
    uint32_t count = plane_layouts(data, &options->optimizer, layouts);
    int rc = 0;

    optimizer_slots(&options->optimizer, slots);
    for (uint32_t i = 0; i < count && !rc; i++) {
        if (given && can_share(variable->object.heap, given[i], &layouts[i]))
            rc = share_plane(variable, &layouts[i], given[i]);
        else if (!(rc = allocate_plane(variable, &layouts[i], options)) && i)
            fill_plane(&variable->planes[i], &(struct filler){.offset = slots[i - 1].initial});
    }
    return rc;
}

static int make_body(shoal_variable *variable, const shoal_variable_options *options)
{
    const struct layout *layout = &variable->planes[0].layout;
    struct variable_body *body;
    int rc =
        object_allocate(&variable->object,
                        sizeof(*body) + sizeof(hold_ref) * variable->plane_count * layout->shards,
                        options->placement);

    if (rc)
        return rc;
    body = body_of(variable);
    body->layout = *layout;
    body->saved = !options->not_saved;
    body->trainable = !options->not_trainable;
    body->same_node = options->partitioner.same_node;
    optimizer_state_init(&body->optimizer, &options->optimizer);
    return 0;
}

static int publish(shoal_variable *variable)
{
    struct object *object = &variable->object;
    const uint32_t shards = variable->planes[0].layout.shards;

    for (uint32_t i = 0; i < variable->plane_count * shards; i++) {
        hold_ref kept;
        int rc =
            hold_retain(object->heap, variable->planes[i / shards].pieces[i % shards].hold, &kept);

        if (rc)
            return rc;
        hold_offer(object->heap, kept);
        store_relaxed(&body_of(variable)->pieces[i], kept);
    }
    object_publish(object);
    return 0;
}

int variable_build(shoal_variable *variable, const shoal_variable_options *options,
                   const struct variable_loader *loader)
{
    const bool draws = !loader && !options->value && !options->fill;
    const char *name = variable->object.name;
    struct layout layout;
    struct filler filler;
    int rc;

    if ((rc = plan(name, options, draws, &layout, &filler)) ||
        (rc = make_planes(variable, &layout, options, loader ? loader->given : NULL)) ||
        (options->fill && (rc = fill_by_callback(&variable->planes[0], options))))
        return fail_within(rc, "cannot create variable '%s'", name);
    if (draws)
        fill_plane(&variable->planes[0], &filler);
    else if (options->value)
        fill_from_value(variable, options->value, options->value_bytes);
    if ((rc = make_body(variable, options)) ||
        (loader && (rc = loader->load(variable, loader->context))))
        return rc;
    return publish(variable);
}
