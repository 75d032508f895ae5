/* What the domain needs of variables: their holds, and their invariants. */
#include "alloc/check.h"
#include "ipc/store/dense/body.h"

static uint64_t room_for_pieces(const struct object *object)
{
    return (object->size - offsetof(struct variable_body, pieces)) / sizeof(hold_ref);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    const struct variable_body *body = object->body;
    hold_ref ref;

    if (object->size < sizeof(*body))
        return;
    for (size_t i = 0; i < ARRAY_SIZE(body->versions); i++)
        if ((ref = atomic_load(&body->versions[i])))
            visit(object, ref, context);
    for (uint64_t i = 0; i < room_for_pieces(object) && (ref = load_relaxed(&body->pieces[i])); i++)
        visit(object, ref, context);
}

static const char *find_fault(const struct heap *heap, hold_ref ref, const struct layout *layout)
{
    const struct descriptor *descriptor;
    bool agrees;

    if (!ref_is_in_range(heap, ref) || !hold_is_takeable(heap, ref))
        return "has lost its data";
    descriptor = descriptor_of(heap, ref);
    agrees = layout->ndim == load_relaxed(&descriptor->ndim) &&
             layout->dtype == load_relaxed(&descriptor->dtype);
    for (int i = 0; i < layout->ndim; i++)
        agrees &= layout->shape[i] == load_relaxed(&descriptor->shape[i]);
    return agrees ? NULL : "differs from its tensor in dtype or shape";
}

static const char *find_fault_in_pieces(const struct object *object, const struct layout *data,
                                        hold_ref *ref)
{
    const struct variable_body *body = object->body;
    const shoal_optimizer optimizer = {.kind = body->optimizer.resolved.kind};
    struct layout layouts[MAX_PLANES];
    const char *fault = NULL;
    uint32_t planes;

    if (data->ndim > SHOAL_MAX_DIMS || data->axis >= SHOAL_MAX_DIMS || !data->shards ||
        (unsigned)optimizer.kind > SHOAL_GROUP_FTRL ||
        (uint64_t)(planes = plane_layouts(data, &optimizer, layouts)) * data->shards >
            room_for_pieces(object))
        return "has been overwritten";
    for (uint32_t i = 0; i < planes * data->shards && !fault; i++) {
        const struct layout piece = layout_of_shard(&layouts[i / data->shards], i % data->shards);

        *ref = load_relaxed(&body->pieces[i]);
        fault = find_fault(object->heap, *ref, &piece);
    }
    return fault;
}

static void check(const struct object *object, struct checker *checker)
{
    const struct variable_body *body = object->body;
    struct layout layout;
    const char *fault;
    hold_ref ref = 0;
    uint64_t version;

    if (object->size < sizeof(*body)) {
        check_fail(checker, object->size, "variable '%s' has lost its body", object->name);
        return;
    }
    layout = body->layout;
    if ((fault = find_fault_in_pieces(object, &layout, &ref))) {
        if (!object_is_deleted(object))
            check_fail(checker, ref, "variable '%s' %s", object->name, fault);
        return;
    }
    version = atomic_load(&body->version);
    ref = atomic_load(&body->versions[version % 2]);
    if (version && (fault = find_fault(object->heap, ref, &layout)) &&
        atomic_load(&body->version) == version && !object_is_deleted(object))
        check_fail(checker, ref, "version %" PRIu64 " of variable '%s' %s", version, object->name,
                   fault);
}

static void describe(const struct object *object, struct description *out)
{
    const struct variable_body *body = object->body;
    struct layout layout;

    if (object->size < sizeof(*body))
        return;
    layout = body->layout;
    if (layout.ndim > SHOAL_MAX_DIMS)
        return;
    figure_text(out, "dtype", "%s", shoal_dtype_name(layout.dtype));
    figure_text(out, "shape", "[%s]", shape_text(layout.ndim, layout.shape).text);
    figure_total(out, "updates", load_relaxed(&body->optimizer.updates));
    figure_total(out, "versions", load_relaxed(&body->version));
    if (layout.partitioned)
        figure_level(out, "shards", layout.shards);
}

const struct object_kind variable_kind = {
    .id = KIND_VARIABLE,
    .name = "variable",
    .layout = sizeof(struct variable_body),
    .each_hold = each_hold,
    .recover = versions_recover,
    .check = check,
    .describe = describe,
};
