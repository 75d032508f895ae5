#include "ipc/checkpoint/outline.h"

#include <stdlib.h>
#include <string.h>

#include "ipc/checkpoint/journal.h"

static int add_part(struct outline *outline, const char *name, const shoal_tensor_info *like,
                    enum origin_sort sort, struct part **added)
{
    struct origin *origin;
    struct part *part;
    uint64_t bytes;
    int rc = tensor_measure(like->dtype, like->ndim, like->shape, &bytes);

    if (rc)
        return rc;
    if (!(part = record_add_part(outline->record, name)) || !(origin = calloc(1, sizeof(*origin))))
        return fail_no_heap();
    *origin = (struct origin){.next = outline->origins, .sort = sort};
    outline->origins = origin;
    part->tensor.info = *like;
    part->tensor.info.bytes = bytes;
    part->tensor.info.data = NULL;
    part->tensor.source = origin;
    *added = part;
    return 0;
}

static int keep_copy(struct part *part, const void *data)
{
    if (!(part->tensor.info.data = part->copy = malloc(part->tensor.info.bytes + 1)))
        return fail_no_heap();
    if (part->tensor.info.bytes)
        memcpy(part->copy, data, part->tensor.info.bytes);
    return 0;
}

static int plan_part(struct plan *plan, const char *name, const shoal_tensor_info *like,
                     enum origin_sort sort)
{
    struct outline *outline = plan->outline;
    struct part *part;
    int rc = add_part(outline, name, like, sort, &part);

    if (rc)
        return rc;
    outline->origins->subject = outline->subjects;
    outline->origins->part = outline->subjects->part_count++;
    return sort == FROM_PRIVATE ? keep_copy(part, like->data) : 0;
}

int plan_copy(struct plan *plan, const char *part, const shoal_tensor_info *like)
{
    return plan_part(plan, part, like, FROM_PRIVATE);
}

int plan_rows(struct plan *plan, const char *part, const shoal_tensor_info *like)
{
    int rc = plan_elements(plan, part, like);

    for (int i = 1; !rc && i < like->ndim; i++)
        plan->outline->origins->row_bytes *= (uint64_t)like->shape[i];
    return rc;
}

int plan_elements(struct plan *plan, const char *part, const shoal_tensor_info *like)
{
    int rc = plan_part(plan, part, like, FROM_ROWS);

    if (!rc)
        plan->outline->origins->row_bytes = shoal_dtype_size(like->dtype);
    return rc;
}

int plan_shared(struct plan *plan, const char *part, const shoal_tensor_info *like)
{
    return plan_part(plan, part, like, FROM_RANGES);
}

/* An array that doubles whenever its count is a power of two. NULL if malloc fails. */
static void *with_room(void *array, size_t count, size_t size)
{
    return count && !is_power_of_two(count) ? array : reallocarray(array, 2 * count + 1, size);
}

int plan_range(struct plan *plan, const void *data, uint64_t bytes)
{
    struct origin *origin = plan->outline->origins;
    struct range *ranges = with_room(origin->ranges, origin->range_count, sizeof(*ranges));

    if (!ranges)
        return fail_no_heap();
    ranges[origin->range_count++] = (struct range){data, bytes};
    origin->ranges = ranges;
    return 0;
}

int plan_hold(struct plan *plan, shoal_tensor tensor)
{
    struct outline *outline = plan->outline;
    shoal_tensor *holds = with_room(outline->holds, outline->hold_count, sizeof(*holds));

    if (!holds) {
        shoal_tensor_release(tensor);
        return fail_no_heap();
    }
    holds[outline->hold_count++] = tensor;
    outline->holds = holds;
    return 0;
}

void *plan_notes(struct plan *plan, size_t bytes)
{
    struct subject *subject = plan->outline->subjects;

    subject->note_bytes = bytes;
    return subject->notes = calloc(1, bytes + 1);
}

int outline_add_tensor(struct outline *outline, const shoal_named_tensor *tensor,
                       enum origin_sort sort, bool borrowed)
{
    struct part *part;
    int rc;

    if (!(outline->record = manifest_add_record(&outline->manifest, tensor->name, USER_TENSOR)))
        return fail_no_heap();
    if ((rc = add_part(outline, "", &tensor->info, sort, &part)))
        return rc;
    if (sort == FROM_SNAPSHOT) {
        part->tensor.offset = outline->front;
        outline->front += part->tensor.info.bytes;
    } else if (borrowed) {
        outline->origins->borrowed = true;
        part->tensor.info.data = tensor->info.data;
    } else {
        rc = keep_copy(part, tensor->info.data);
    }
    return rc;
}

static int check_name_is_free(const struct outline *outline, const char *name)
{
    const struct manifest *manifest = &outline->manifest;

    for (size_t i = 0; i < manifest->record_count - outline->object_count; i++)
        if (!strcmp(manifest->records[i].name, name))
            return fail(SHOAL_ERR_EXISTS, "tensor '%s' has the name of an object that is saved",
                        name);
    return 0;
}

/* Plans the newest subject. */
static int add_object(struct outline *outline, struct plan plan)
{
    const struct subject *subject = outline->subjects;
    const struct saved_kind *saved = saved_kinds[subject->kind];
    struct manifest *manifest = &outline->manifest;
    int rc;

    if (!(outline->record = manifest_add_record(manifest, subject->object.name, saved->name)))
        return fail_no_heap();
    plan.outline = outline;
    if ((rc = saved->plan(&subject->object, &plan)) == LEFT_OUT)
        manifest_drop_record(manifest);
    if (rc)
        return rc;
    outline->object_count++;
    outline->record->delta = plan.delta;
    outline->has_delta |= plan.delta;
    return check_name_is_free(outline, subject->object.name);
}

static void drop_subject(struct outline *outline)
{
    struct subject *subject = outline->subjects;

    outline->subjects = subject->next;
    object_unpin(&subject->object);
    free(subject->notes);
    free(subject);
}

static int add_kind(struct outline *outline, shoal_domain *domain, uint32_t kind, const char *scope,
                    struct plan plan)
{
    struct object object;
    uint32_t index = 0;
    int rc;

    while (!(rc = object_pin_next(domain, saved_kinds[kind]->kind, &index, &object))) {
        struct subject *subject;

        if (!(subject = malloc(sizeof(*subject)))) {
            object_unpin(&object);
            return fail_no_heap();
        }
        *subject = (struct subject){.next = outline->subjects, .object = object, .kind = kind};
        outline->subjects = subject;
        rc = request_covers(scope, object.name) ? add_object(outline, plan) : LEFT_OUT;
        if (rc == LEFT_OUT)
            drop_subject(outline);
        else if (rc)
            return rc;
    }
    return rc == SHOAL_END ? 0 : rc;
}

/* Those that are in the snapshot already keep their places, and the others follow. */
static int lay_out(struct outline *outline)
{
    struct manifest *manifest = &outline->manifest;
    size_t placed = 0;
    int rc = manifest_list_tensors(manifest);

    if (rc)
        return rc;
    for (size_t i = 0; i < manifest->tensor_count; i++) {
        struct file_tensor *tensor = manifest->tensors[i];

        if (((struct origin *)tensor->source)->sort == FROM_SNAPSHOT) {
            manifest->tensors[i] = manifest->tensors[placed];
            manifest->tensors[placed++] = tensor;
        }
    }
    outline->bytes = outline->front + safetensors_lay_out(manifest->tensors + placed,
                                                          manifest->tensor_count - placed);
    for (size_t i = placed; i < manifest->tensor_count; i++)
        manifest->tensors[i]->offset += outline->front;
    return 0;
}

int outline_add_objects(struct outline *outline, shoal_domain *domain, const char *scope,
                        struct plan plan)
{
    uint32_t kinds = 0;
    int rc;

    while (saved_kinds[kinds])
        kinds++;
    /* Queues first: work that is acknowledged outside any step is then repeated, and never lost. */
    while (kinds--)
        if ((rc = add_kind(outline, domain, kinds, scope, plan)))
            return rc;
    return lay_out(outline);
}

void outline_drop_holds(struct outline *outline)
{
    while (outline->hold_count)
        shoal_tensor_release(outline->holds[--outline->hold_count]);
}

void outline_free(struct outline *outline)
{
    outline_drop_holds(outline);
    free(outline->holds);
    while (outline->subjects)
        drop_subject(outline);
    for (struct origin *origin = outline->origins, *next; origin; origin = next) {
        next = origin->next;
        free(origin->ranges);
        free(origin);
    }
    manifest_free(&outline->manifest);
}
