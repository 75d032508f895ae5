/*
 * A dense variable is a named object whose body describes a tensor and publishes one hold on it.
 *
 * Invariants: the body never changes once the object is published, and its hold can be taken until
 * the object is deleted. Every handle has a hold of its own, so its view outlasts deletion.
 *
 * Creation allocates and initialises the tensor, offers a hold, stores it in the body, and commits
 * at object_publish(). If the creator dies before that, its holds end with it and the name is free
 * again; if it dies after, recovery finds the offered hold through each_hold() and keeps it.
 */
#include "ipc/store/variable.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/options.h"

/* Readers are ordered after the creator by the directory entry, which is published last. */
struct variable_body {
    _Atomic hold_ref data;
    int64_t shape[SHOAL_MAX_DIMS];
    uint8_t dtype;
    uint8_t ndim;
    uint8_t saved;
};

struct shoal_variable {
    struct object object;
    shoal_tensor data;
    shoal_tensor_info view;
};

struct shape_text {
    char text[SHOAL_MAX_DIMS * sizeof("-9223372036854775808, ")];
};

static struct shape_text shape_text(int ndim, const int64_t *shape)
{
    struct shape_text out = {""};
    char *end = out.text;

    for (int i = 0; i < ndim; i++) {
        end = stpcpy(end, i ? ", " : "");
        end += shape[i] == SHOAL_ANY_SIZE ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape[i]);
    }
    return out;
}

static int rank_of(const shoal_variable_options *options)
{
    return options->ndim == SHOAL_SCALAR ? 0 : options->ndim;
}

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

static int check_options(const char *name, const shoal_variable_options *options)
{
    if (options->dtype && !shoal_dtype_size(options->dtype))
        return fail(SHOAL_ERR_INVALID, "variable '%s': %d is no dtype", name, (int)options->dtype);
    if (options->ndim < SHOAL_SCALAR || options->ndim > SHOAL_MAX_DIMS)
        return fail(SHOAL_ERR_INVALID, "variable '%s': ndim is %d; give 1 to %d, or SHOAL_SCALAR",
                    name, options->ndim, SHOAL_MAX_DIMS);
    if (!options->ndim && options->shape[0])
        return fail(SHOAL_ERR_INVALID, "variable '%s': a shape is given without ndim", name);
    for (int i = 0; i < options->ndim; i++)
        if (options->shape[i] < SHOAL_ANY_SIZE)
            return fail(SHOAL_ERR_INVALID, "variable '%s': the shape [%s] is negative", name,
                        shape_text(options->ndim, options->shape).text);
    if (options->value && options->fill)
        return fail(SHOAL_ERR_INVALID, "variable '%s': give a value or an initializer, not both",
                    name);
    if (!options->value && options->value_bytes)
        return fail(SHOAL_ERR_INVALID, "variable '%s': value_bytes is given without a value", name);
    return options_check_modes(options->mode, SHOAL_WAIT_ADAPTIVE);
}

static bool shape_is_known(const shoal_variable_options *options)
{
    for (int i = 0; i < options->ndim; i++)
        if (options->shape[i] == SHOAL_ANY_SIZE)
            return false;
    return options->ndim != 0;
}

static bool shape_matches(const struct variable_body *body, const shoal_variable_options *options)
{
    if (options->ndim && rank_of(options) != body->ndim)
        return false;
    for (int i = 0; i < options->ndim; i++)
        if (options->shape[i] != SHOAL_ANY_SIZE && options->shape[i] != body->shape[i])
            return false;
    return true;
}

int variable_match(const struct object *variable, const shoal_variable_options *options,
                   const char *asker)
{
    const struct variable_body *body = variable->body;

    if (!shape_matches(body, options))
        return fail(SHOAL_ERR_SHAPE, "variable '%s' has shape [%s], but %s asks for [%s]",
                    variable->name, shape_text(body->ndim, body->shape).text, asker,
                    shape_text(rank_of(options), options->shape).text);
    if (options->dtype && options->dtype != body->dtype)
        return fail(SHOAL_ERR_DTYPE, "variable '%s' is %s, but %s asks for %s", variable->name,
                    shoal_dtype_name(body->dtype), asker, shoal_dtype_name(options->dtype));
    return 0;
}

bool variable_is_saved(const struct object *variable)
{
    return ((const struct variable_body *)variable->body)->saved;
}

int variable_retain(const struct object *variable, shoal_tensor *data, shoal_tensor_info *view)
{
    const struct variable_body *body = variable->body;
    hold_ref ref;
    int rc = hold_retain(variable->heap, load_relaxed(&body->data), &ref);

    if (rc == SHOAL_ERR_STALE && object_is_deleted(variable))
        return object_refuse_deleted(variable);
    if (rc == SHOAL_ERR_STALE)
        return fail(SHOAL_ERR_CORRUPT, "variable '%s' has lost its data", variable->name);
    if (rc)
        return rc;
    *data = tensor_handle(variable->heap, ref);
    return shoal_tensor_describe(*data, view);
}

static int allocate_data(shoal_variable *variable, const shoal_variable_options *options)
{
    const char *name = variable->object.name;
    int rc;

    if (!shape_is_known(options))
        return fail(SHOAL_ERR_INVALID,
                    "variable '%s' does not exist, and creating it takes its whole shape", name);
    rc = shoal_tensor_alloc(
        variable->object.domain, options->dtype ? options->dtype : SHOAL_FLOAT32, rank_of(options),
        options->shape,
        SHOAL_OPTIONS(tensor, .placement = options->placement, .zeroed = !options->value),
        &variable->data);
    if (rc)
        return fail_within(rc, "cannot create variable '%s'", name);
    return shoal_tensor_describe(variable->data, &variable->view);
}

static int initialize(const shoal_variable *variable, const shoal_variable_options *options)
{
    const char *name = variable->object.name;
    shoal_tensor_info view = variable->view;
    int rc;

    if (options->value && options->value_bytes != view.bytes)
        return fail(SHOAL_ERR_SHAPE,
                    "variable '%s': %s [%s] takes %zu bytes, but the value has %zu", name,
                    shoal_dtype_name(view.dtype), shape_text(view.ndim, view.shape).text,
                    view.bytes, options->value_bytes);
    if (options->value)
        memcpy(view.data, options->value, view.bytes);
    if (options->fill && (rc = options->fill(&(shoal_shard){.view = view}, options->context)))
        return fail(rc < 0 ? rc : SHOAL_ERR_INVALID, "variable '%s': its initializer returned %d",
                    name, rc);
    return 0;
}

static int publish(shoal_variable *variable, const shoal_variable_options *options)
{
    struct object *object = &variable->object;
    struct variable_body *body;
    shoal_tensor kept;
    hold_ref ref;
    int rc;

    if ((rc = object_allocate(object, sizeof(*body), options->placement)) ||
        (rc = shoal_tensor_retain(variable->data, &kept)) ||
        (rc = tensor_offer(object->heap, kept, &ref)))
        return rc;
    body = object->body;
    memcpy(body->shape, options->shape, (size_t)rank_of(options) * sizeof(*body->shape));
    body->dtype = (uint8_t)variable->view.dtype;
    body->ndim = (uint8_t)variable->view.ndim;
    body->saved = !options->not_saved;
    store_relaxed(&body->data, ref);
    object_publish(object);
    return 0;
}

static int build(shoal_variable *variable, const shoal_variable_options *options)
{
    int rc;

    if ((rc = allocate_data(variable, options)) || (rc = initialize(variable, options)))
        return rc;
    return publish(variable, options);
}

static int attach(shoal_domain *domain, const char *name, const shoal_variable_options *options,
                  shoal_variable *variable)
{
    for (;;) {
        int rc = object_open(domain, &variable_kind, name, options->mode, &variable->object);

        if (rc == OBJECT_CLAIMED)
            return build(variable, options);
        if (rc || (rc = variable_match(&variable->object, options, "the caller")))
            return rc;
        rc = variable_retain(&variable->object, &variable->data, &variable->view);
        if (rc != SHOAL_ERR_NOT_FOUND)
            return rc;
        /* It was deleted just now, so the name is free or another variable's. */
        object_close(&variable->object);
    }
}

int shoal_variable_open(shoal_domain *domain, const char *name,
                        const shoal_variable_options *options, shoal_variable **variable)
{
    shoal_variable_options asked;
    shoal_variable *handle;
    int rc;

    if (!name || !variable)
        return fail_null(name ? "variable" : "name");
    if ((rc = options_read(&asked, options)) || (rc = check_options(name, &asked)))
        return rc;
    if (!(handle = calloc(1, sizeof(*handle))))
        return fail_no_heap();
    if ((rc = attach(domain, name, &asked, handle))) {
        shoal_variable_close(handle);
        return rc;
    }
    *variable = handle;
    return 0;
}

void shoal_variable_close(shoal_variable *variable)
{
    if (!variable)
        return;
    shoal_tensor_release(variable->data);
    object_close(&variable->object);
    free(variable);
}

int shoal_variable_view(shoal_variable *variable, shoal_tensor_info *view)
{
    int rc = object_enter(variable);

    if (rc)
        return rc;
    if (!view)
        return fail_null("view");
    *view = variable->view;
    return 0;
}

int shoal_variable_tensor(shoal_variable *variable, shoal_tensor *tensor)
{
    int rc = object_enter(variable);

    return rc ? rc : shoal_tensor_retain(variable->data, tensor);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    const struct variable_body *body = object->body;
    hold_ref ref = object->size >= sizeof(*body) ? load_relaxed(&body->data) : 0;

    if (ref)
        visit(object, ref, context);
}

static bool describes(const struct variable_body *body, const struct descriptor *descriptor)
{
    if (body->ndim > SHOAL_MAX_DIMS || body->ndim != load_relaxed(&descriptor->ndim) ||
        body->dtype != load_relaxed(&descriptor->dtype))
        return false;
    for (int i = 0; i < body->ndim; i++)
        if (body->shape[i] != load_relaxed(&descriptor->shape[i]))
            return false;
    return true;
}

static const char *find_fault(const struct object *object, hold_ref ref)
{
    const struct heap *heap = object->heap;
    uint32_t number = ref_number(ref);

    if (number < heap->first_extra || number >= extras_end(heap) || !hold_is_takeable(heap, ref))
        return "has lost its data";
    if (!describes(object->body, descriptor_of(heap, ref)))
        return "differs from its tensor in dtype or shape";
    return NULL;
}

static void check(const struct object *object, struct checker *checker)
{
    const struct variable_body *body = object->body;
    hold_ref ref = object->size >= sizeof(*body) ? load_relaxed(&body->data) : 0;
    const char *fault = find_fault(object, ref);

    if (fault && !object_is_deleted(object))
        check_fail(checker, ref, "variable '%s' %s", object->name, fault);
}

const struct object_kind variable_kind = {
    .id = KIND_VARIABLE,
    .name = "variable",
    .layout = sizeof(struct variable_body),
    .each_hold = each_hold,
    .check = check,
};
