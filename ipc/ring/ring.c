/* Rings as objects: creating, joining and closing them, and what the domain asks of them. */
#include "ipc/ring/ring.h"

#include <stdlib.h>

#include "ipc/ring/broadcast.h"
#include "ipc/ring/mpmc.h"
#include "ipc/ring/spsc.h"
#include "ipc/ring/varying.h"
#include "shm/base/options.h"

#define DEFAULT_CAPACITY 1024
#define DEFAULT_WRITERS 64
#define MAX_WRITERS 65536
#define DEFAULT_READERS 64
#define DEFAULT_INLINE_SIZE 240

static const char *const kind_names[] = {
    [SHOAL_RING_MPMC] = "MPMC", [SHOAL_RING_SPSC] = "SPSC", [SHOAL_RING_BROADCAST] = "broadcast"};

/* The bytes that an item takes in a slot or a buffer. */
static uint64_t item_size(struct ring_geometry geometry)
{
    if (geometry.variable_length)
        return align_up(VARYING_HEADER + (uint64_t)geometry.record_size, sizeof(uint64_t));
    return geometry.record_size ? geometry.record_size : sizeof(hold_ref);
}

static bool has_buffers(struct ring_geometry geometry)
{
    return geometry.kind == SHOAL_RING_MPMC && item_size(geometry) > sizeof(uint64_t);
}

/* Fills in all of the view that does not depend on an address, and returns the body's size. */
static uint64_t measure(struct ring_geometry geometry, struct ring_view *view, uint64_t *slots)
{
    *view = (struct ring_view){.geometry = geometry, .mask = geometry.capacity - UINT64_C(1)};
    *slots = sizeof(struct ring_header);
    if (ring_is_spsc(view)) {
        view->stride = item_size(geometry);
        return *slots + geometry.capacity * view->stride;
    }
    if (ring_is_broadcast(view)) {
        *slots += geometry.readers * sizeof(struct ring_seat);
        view->stride = align_up(item_size(geometry), sizeof(uint64_t));
        return *slots + broadcast_slot_count(view) * view->stride;
    }
    *slots += align_up(geometry.capacity * sizeof(struct cell), CACHE_LINE);
    if (has_buffers(geometry)) {
        view->stride = align_up(BUFFER_HEADER + item_size(geometry), CACHE_LINE);
        view->buffer_count = (uint64_t)geometry.capacity + geometry.writers;
    }
    return *slots + view->buffer_count * view->stride;
}

/* False if the body is not what its header says. */
static bool view_of(const struct object *object, struct ring_view *view)
{
    struct ring_header *header = object->body;
    struct ring_geometry geometry = header->geometry;
    uint64_t slots;

    if (!geometry.kind || geometry.kind > SHOAL_RING_BROADCAST ||
        !is_power_of_two(geometry.capacity) || geometry.record_size > SHOAL_MAX_RECORD_SIZE ||
        measure(geometry, view, &slots) > object->size)
        return false;
    view->header = header;
    view->slots = (uint8_t *)header + slots;
    view->seats = (struct ring_seat *)(header + 1);
    view->cells =
        (struct cells){(struct cell *)(header + 1), view->mask, &header->tail, &header->head};
    return true;
}

static int check_options(const shoal_ring_options *options)
{
    if ((unsigned)options->kind > SHOAL_RING_BROADCAST)
        return fail(SHOAL_ERR_INVALID, "%d is not a shoal_ring_kind", (int)options->kind);
    if (options->capacity > SHOAL_MAX_RING_CAPACITY)
        return fail(SHOAL_ERR_LIMIT, "a ring's capacity is at most %u, not %u",
                    SHOAL_MAX_RING_CAPACITY, options->capacity);
    if (options->record_size > SHOAL_MAX_RECORD_SIZE)
        return fail(SHOAL_ERR_LIMIT, "a record is at most %u bytes, not %u; send a tensor instead",
                    SHOAL_MAX_RECORD_SIZE, options->record_size);
    if (options->writers > MAX_WRITERS)
        return fail(SHOAL_ERR_LIMIT, "a ring has at most %d writers, not %u", MAX_WRITERS,
                    options->writers);
    if (options->readers > SHOAL_MAX_READERS)
        return fail(SHOAL_ERR_LIMIT, "a ring has at most %d readers, not %u", SHOAL_MAX_READERS,
                    options->readers);
    if ((options->readers || options->lossy) && options->kind != SHOAL_RING_BROADCAST)
        return fail(SHOAL_ERR_INVALID, "`readers` and `lossy` need the kind SHOAL_RING_BROADCAST");
    return options_check_modes(options->mode, options->wait);
}

static int build(struct object *object, const shoal_ring_options *options)
{
    struct ring_geometry geometry = {
        .kind = options->kind ? options->kind : SHOAL_RING_MPMC,
        .capacity = options->capacity ? options->capacity : DEFAULT_CAPACITY,
        .record_size = options->record_size,
        .writers = options->writers ? options->writers : DEFAULT_WRITERS,
        .lossy = options->lossy,
        .variable_length = options->variable_length,
    };
    struct ring_view view;
    uint64_t slots;
    int rc;

    if (options->variable_length && !options->record_size)
        geometry.record_size = DEFAULT_INLINE_SIZE;
    if (options->kind == SHOAL_RING_BROADCAST)
        geometry.readers = options->readers ? options->readers : DEFAULT_READERS;
    if ((rc = object_allocate(object, measure(geometry, &view, &slots), options->placement)))
        return rc;
    ((struct ring_header *)object->body)->geometry = geometry;
    object_publish(object);
    return 0;
}

static int compare(const struct object *object, struct ring_geometry geometry,
                   const shoal_ring_options *options)
{
    int rc;

    if (options->kind && options->kind != geometry.kind)
        return fail(SHOAL_ERR_MISMATCH, "ring '%s' exists as %s, not %s", object->name,
                    kind_names[geometry.kind], kind_names[options->kind]);
    if ((rc = object_match(object, "capacity", options->capacity, geometry.capacity)) ||
        (rc = object_match(object, "variable_length", options->variable_length,
                           geometry.variable_length)) ||
        (rc = object_match(object, "lossy", options->lossy, geometry.lossy)) ||
        (rc = object_match(object, "readers", options->readers, geometry.readers)) ||
        (rc = object_match(object, "record_size", options->record_size, geometry.record_size)))
        return rc;
    return object_match(object, "writers", options->writers, geometry.writers);
}

static int attach(void *handle, const struct opening *opening)
{
    shoal_ring_options *options = opening->options;
    shoal_ring *ring = handle;
    int rc = check_options(options);

    if (rc)
        return rc;
    if (options->capacity)
        options->capacity = (uint32_t)next_power_of_two(options->capacity);
    rc = object_open(opening->domain, &ring_kind, opening->name, options->mode, &ring->object);
    if (rc == OBJECT_CLAIMED)
        rc = build(&ring->object, options);
    if (rc)
        return rc;
    if (!view_of(&ring->object, &ring->view))
        return fail(SHOAL_ERR_CORRUPT, "ring '%s' has been overwritten", opening->name);
    ring->record_size = ring_has_holds(&ring->view) ? 0 : ring->view.geometry.record_size;
    ring->carries_tensors = !ring->view.geometry.record_size;
    ring->lookahead = LOOKAHEAD_BYTES / max_u64(ring->view.stride, 1);
    ring->wait = options->wait;
    ring->placement = options->placement;
    return compare(&ring->object, ring->view.geometry, options);
}

static void close_handle(void *handle)
{
    shoal_ring_close(handle);
}

int shoal_ring_open(shoal_domain *domain, const char *name, const shoal_ring_options *options,
                    shoal_ring **ring)
{
    static const struct handle_type type = {sizeof(shoal_ring), SIZES(*options), attach,
                                            close_handle};

    return handle_open(&type, (struct opening){.domain = domain, .name = name}, options, ring);
}

void shoal_ring_close(shoal_ring *ring)
{
    if (!ring)
        return;
    if (ring->object.domain && !ring->object.domain->forked) {
        spsc_give_up_ends(ring);
        reader_leave(ring);
    }
    object_close(&ring->object);
    free(ring);
}

uint64_t ring_length(const struct ring_view *view)
{
    if (ring_is_broadcast(view))
        return broadcast_length(view);
    return ring_is_spsc(view) ? spsc_length(view) : cells_length(&view->cells);
}

int shoal_ring_describe(shoal_ring *ring, shoal_ring_info *out)
{
    shoal_ring_info info;
    int rc = object_enter(ring);

    if (rc)
        return rc;
    info = (shoal_ring_info){
        .kind = ring->view.geometry.kind,
        .capacity = ring->view.geometry.capacity,
        .record_size = ring->view.geometry.record_size,
        .length = (uint32_t)ring_length(&ring->view),
        .variable_length = ring->view.geometry.variable_length,
        .lossy = ring->view.geometry.lossy,
        .readers = ring->view.geometry.readers,
        .subscribers = readers_count(&ring->view),
    };
    return report_write(out, &info);
}

void ring_each_word(const struct ring_view *view, const struct object *object, hold_visitor *visit,
                    void *context)
{
    if (ring_is_broadcast(view))
        broadcast_each_hold(view, object, visit, context);
    else if (ring_is_spsc(view))
        spsc_each_hold(view, object, visit, context);
    else
        cells_each_hold(&view->cells, object, visit, context);
}

static void each_hold(const struct object *object, hold_visitor *visit, void *context)
{
    struct ring_view view;

    if (!view_of(object, &view))
        return;
    if (view.geometry.variable_length)
        varying_each_hold(&view, object, visit, context);
    else if (!view.geometry.record_size)
        ring_each_word(&view, object, visit, context);
}

static int recover(const struct object *object, shoal_peer dead)
{
    struct ring_view view;

    if (!view_of(object, &view))
        return 0;
    if (ring_is_broadcast(&view))
        broadcast_recover(&view, object, dead);
    else if (ring_is_spsc(&view))
        spsc_recover(&view, dead);
    else
        mpmc_recover(&view, dead);
    return 0;
}

static void check(const struct object *object, struct checker *checker)
{
    struct ring_view view;

    if (!view_of(object, &view)) {
        check_fail(checker, object->id.generation, "ring '%s' has a damaged header", object->name);
        return;
    }
    if (view.geometry.variable_length)
        varying_check(&view, object, checker);
    if (ring_is_broadcast(&view))
        broadcast_check(&view, object, checker);
    else if (ring_is_spsc(&view))
        spsc_check(&view, object, checker);
    else
        mpmc_check(&view, object, checker);
}

static void describe(const struct object *object, struct description *out)
{
    struct survey survey = {0};
    struct cells_span span;
    struct ring_view view;

    if (!view_of(object, &view))
        return;
    if (ring_is_broadcast(&view)) {
        survey = readers_survey(&view);
        span.length = min_u64(survey.tail - survey.slowest, view.geometry.capacity);
        span.head = survey.tail - span.length;
    } else if (ring_is_spsc(&view)) {
        span.head = load_acquire(&view.header->head);
        span.length = min_u64(load_acquire(&view.header->tail) - span.head, view.geometry.capacity);
    } else {
        span = cells_peek(&view.cells);
    }
    figure_level(out, "depth", span.length);
    figure_level(out, "capacity", view.geometry.capacity);
    figure_total(out, "pushed", span.head + span.length);
    figure_total(out, "popped", span.head);
    figure_text(out, "type", "%s", kind_names[view.geometry.kind]);
    figure_peer(out, "producer", load_relaxed(&view.header->producer));
    figure_peer(out, "consumer", load_relaxed(&view.header->consumer));
    figure_peer(out, "slowest_reader", survey.laggard);
    if (ring_is_broadcast(&view))
        figure_level(out, "readers", readers_count(&view));
}

const struct object_kind ring_kind = {
    .id = KIND_RING,
    .name = "ring",
    .layout = sizeof(struct ring_header) + sizeof(struct cell) + sizeof(struct ring_seat),
    .each_hold = each_hold,
    .recover = recover,
    .check = check,
    .describe = describe,
};
