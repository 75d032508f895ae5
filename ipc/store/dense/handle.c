/* What a handle holds, and the calls that only look. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ipc/store/dense/body.h"
#include "ipc/store/scope.h"
#include "shm/base/options.h"

uint32_t plane_layouts(const struct layout *data, const shoal_optimizer *optimizer,
                       struct layout layouts[MAX_PLANES])
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    uint32_t count = optimizer_slots(optimizer, slots);

    layouts[0] = *data;
    for (uint32_t i = 0; i < count; i++)
        layouts[1 + i] = layout_of_slot(data, slots[i].per_row);
    return 1 + count;
}

int handle_add_plane(shoal_variable *variable, const struct layout *layout)
{
    struct piece *pieces = calloc(layout->shards, sizeof(*pieces));

    if (!pieces)
        return fail_no_heap();
    variable->planes[variable->plane_count++] = (struct plane){*layout, pieces};
    return 0;
}

int refuse_lost_data(const struct object *object)
{
    if (object_is_deleted(object))
        return object_refuse_deleted(object);
    return fail(SHOAL_ERR_CORRUPT, "variable '%s' has lost its data", object->name);
}

static int hold_piece(const struct object *object, hold_ref source, struct piece *piece)
{
    hold_ref hold;
    int rc = hold_retain(object->heap, source, &hold);

    if (rc == SHOAL_ERR_STALE)
        return refuse_lost_data(object);
    if (!rc)
        *piece = (struct piece){hold, hold_data(object->heap, hold)};
    return rc;
}

static int hold_plane(shoal_variable *variable, const struct layout *layout, uint32_t first_piece)
{
    const struct plane *plane = &variable->planes[variable->plane_count];
    int rc = handle_add_plane(variable, layout);

    for (uint32_t i = 0; i < layout->shards && !rc; i++)
        rc =
            hold_piece(&variable->object, load_relaxed(&body_of(variable)->pieces[first_piece + i]),
                       &plane->pieces[i]);
    return rc;
}

int handle_hold_all(shoal_variable *variable)
{
    const struct variable_body *body = body_of(variable);
    struct layout layouts[MAX_PLANES];
    uint32_t count = plane_layouts(&body->layout, &body->optimizer.resolved, layouts);
    int rc = 0;

    for (uint32_t i = 0; i < count && !rc; i++)
        rc = hold_plane(variable, &layouts[i], i * body->layout.shards);
    return rc;
}

int handle_hold_shard(shoal_variable *variable, uint32_t shard)
{
    const struct layout alone = layout_of_shard(&body_of(variable)->layout, shard);

    variable->is_part = true;
    return hold_plane(variable, &alone, shard);
}

void handle_let_go(shoal_variable *variable)
{
    for (; variable->plane_count; variable->plane_count--) {
        const struct plane *plane = &variable->planes[variable->plane_count - 1];

        for (uint32_t i = 0; i < plane->layout.shards; i++)
            if (plane->pieces[i].hold && !variable->object.domain->forked)
                hold_release(variable->object.heap, plane->pieces[i].hold);
        free(plane->pieces);
    }
    variable->is_part = false;
    object_close(&variable->object);
}

void shoal_variable_close(shoal_variable *variable)
{
    if (!variable)
        return;
    handle_let_go(variable);
    free(load_relaxed(&variable->room));
    free(variable);
}

/* Hands the handle over, or closes it. */
static int deliver(int rc, shoal_variable *handle, shoal_variable **variable)
{
    if (rc)
        shoal_variable_close(handle);
    else
        *variable = handle;
    return rc;
}

int variable_adopt(const struct object *object, shoal_variable **variable)
{
    shoal_variable *handle = calloc(1, sizeof(*handle));
    int rc;

    if (!handle)
        return fail_no_heap();
    handle->timeout = SHOAL_FOREVER;
    rc = object_duplicate(object, &handle->object);
    return deliver(rc ? rc : handle_hold_all(handle), handle, variable);
}

int enter_whole(const shoal_variable *variable, const char *call)
{
    int rc = object_enter(variable);

    if (!rc && variable->is_part)
        return fail(SHOAL_ERR_KIND, "'%s' is a shard or a slot, and %s takes the whole variable",
                    variable->object.name, call);
    return rc;
}

static int share_plane(const shoal_variable *variable, const struct plane *plane, const char *name,
                       shoal_variable *part)
{
    int rc = object_duplicate(&variable->object, &part->object);
    size_t length = strlen(part->object.name);

    if (rc || (rc = handle_add_plane(part, &plane->layout)))
        return rc;
    (void)snprintf(part->object.name + length, sizeof(part->object.name) - length, "/%s", name);
    part->timeout = variable->timeout;
    part->is_part = true;
    for (uint32_t i = 0; i < plane->layout.shards && !rc; i++)
        rc = hold_piece(&part->object, plane->pieces[i].hold, &part->planes[0].pieces[i]);
    return rc;
}

int shoal_variable_slot(shoal_variable *variable, const char *name, shoal_variable **slot)
{
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    const shoal_optimizer *optimizer;
    shoal_variable *handle;
    uint32_t count, i = 0;
    int rc = enter_whole(variable, __func__);

    if (rc)
        return rc;
    if (!name || !slot)
        return fail_null(name ? "slot" : "name");
    optimizer = &body_of(variable)->optimizer.resolved;
    for (count = optimizer_slots(optimizer, slots); i < count && strcmp(slots[i].name, name);)
        i++;
    if (i == count)
        return fail(SHOAL_ERR_NOT_FOUND, "variable '%s' has no slot '%s'; its optimizer is %s",
                    variable->object.name, name, shoal_optimizer_name(optimizer->kind));
    if (!(handle = calloc(1, sizeof(*handle))))
        return fail_no_heap();
    return deliver(share_plane(variable, &variable->planes[1 + i], name, handle), handle, slot);
}

static shoal_variable_info describe(const struct object *object, const struct layout *layout,
                                    bool is_part)
{
    const struct variable_body *body = object->body;
    struct optimizer_slot slots[OPTIMIZER_MAX_SLOTS];
    shoal_variable_info info = {
        .size = sizeof(info),
        .dtype = layout->dtype,
        .ndim = layout->ndim,
        .elements = layout->elements,
        .shards = (int)layout->shards,
        .partitioner = {.kind = SHOAL_PARTITION_NONE},
        .trainable = body->trainable,
        .saved = body->saved,
    };

    memcpy(info.name, object->name, strlen(object->name));
    memcpy(info.shape, layout->shape, layout->ndim * sizeof(*info.shape));
    if (layout->partitioned)
        info.partitioner = (shoal_partitioner){.kind = SHOAL_PARTITION_FIXED,
                                               .axis = layout->axis,
                                               .shards = info.shards,
                                               .by_mod = layout->by_mod,
                                               .same_node = body->same_node};
    if (is_part)
        return info;
    info.optimizer = optimizer_describe(&body->optimizer);
    info.updates = load_relaxed(&body->optimizer.updates);
    info.version = load_relaxed(&body->version);
    for (uint32_t i = optimizer_slots(&info.optimizer, slots); i--;)
        info.slots[i] = slots[i].name;
    return info;
}

int shoal_variable_describe(shoal_variable *variable, shoal_variable_info *info)
{
    shoal_variable_info whole;
    int rc = object_enter(variable);

    if (rc)
        return rc;
    whole = describe(&variable->object, &variable->planes[0].layout, variable->is_part);
    return report_write(info, &whole);
}

int shoal_variable_list(shoal_domain *domain, const char *scope,
                        void (*visit)(const shoal_variable_info *info, void *context),
                        void *context)
{
    struct object object;
    int rc = domain_enter(domain);

    if (!rc && !visit)
        return fail_null("visit");
    for (uint32_t index = 0;
         !rc && !(rc = object_pin_next(domain, &variable_kind, &index, &object));) {
        const struct variable_body *body = object.body;
        shoal_variable_info info = describe(&object, &body->layout, false);

        object_unpin(&object);
        if (scope_contains(scope ? scope : "", info.name))
            visit(&info, context);
    }
    return rc == SHOAL_END ? 0 : rc;
}

bool variable_is_saved(const struct object *variable)
{
    return ((const struct variable_body *)variable->body)->saved;
}

/* `data` is NULL if the plane has several shards. */
static shoal_tensor_info variable_plane(const shoal_variable *variable, uint32_t plane)
{
    const struct plane *chosen = &variable->planes[plane];
    shoal_tensor_info info = layout_info(&chosen->layout);

    info.data = chosen->layout.shards == 1 ? chosen->pieces[0].data : NULL;
    return info;
}

static int enter_contiguous(const shoal_variable *variable)
{
    int rc = object_enter(variable);

    if (!rc && variable->planes[0].layout.shards > 1)
        return fail(SHOAL_ERR_MISMATCH,
                    "variable '%s' lies in %u shards; view each, or read the whole",
                    variable->object.name, variable->planes[0].layout.shards);
    return rc;
}

int shoal_variable_view(shoal_variable *variable, shoal_tensor_info *view)
{
    int rc = enter_contiguous(variable);

    if (rc)
        return rc;
    if (!view)
        return fail_null("view");
    *view = variable_plane(variable, 0);
    return 0;
}

int shoal_variable_tensor(shoal_variable *variable, shoal_tensor *tensor)
{
    int rc = enter_contiguous(variable);

    if (rc)
        return rc;
    return shoal_tensor_retain(
        tensor_handle(variable->object.heap, variable->planes[0].pieces[0].hold), tensor);
}

int shoal_variable_shard(shoal_variable *variable, int index, shoal_shard *shard)
{
    const struct plane *plane;
    shoal_shard whole;
    int rc = object_enter(variable);

    if (rc)
        return rc;
    plane = &variable->planes[0];
    if ((unsigned)index >= plane->layout.shards)
        return fail(SHOAL_ERR_INVALID, "variable '%s' has shards 0 to %u, not %d",
                    variable->object.name, plane->layout.shards - 1, index);
    whole = layout_shard(&plane->layout, (uint32_t)index);
    whole.view.data = plane->pieces[index].data;
    return report_write(shard, &whole);
}
