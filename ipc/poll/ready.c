#include "ipc/poll/ready.h"

#include "ipc/rendezvous/rendezvous.h"
#include "ipc/ring/broadcast.h"
#include "ipc/workqueue/workqueue.h"

static struct event *channel_event(void *handle, unsigned way)
{
    const shoal_channel *channel = handle;
    const struct table *table = &channel->rendezvous.table;

    return way == SHOAL_READABLE ? table_arrival(table, &channel->key) : &table->header->room;
}

static bool channel_is_ready(void *handle, unsigned way)
{
    const shoal_channel *channel = handle;

    return way == SHOAL_READABLE ? rendezvous_can_receive(&channel->rendezvous, &channel->key)
                                 : rendezvous_can_send(&channel->rendezvous, &channel->key);
}

static struct event *ring_event(void *handle, unsigned way)
{
    struct ring_header *header = ((shoal_ring *)handle)->view.header;

    return way == SHOAL_READABLE ? &header->readable : &header->writable;
}

static int ring_prepare(void *handle, unsigned interest)
{
    shoal_ring *ring = handle;

    return ring_is_broadcast(&ring->view) && (interest & SHOAL_READABLE)
               ? shoal_ring_subscribe(ring)
               : 0;
}

static bool ring_is_ready(void *handle, unsigned way)
{
    shoal_ring *ring = handle;
    const struct ring_view *view = &ring->view;

    if (ring_is_broadcast(view))
        return way == SHOAL_READABLE ? broadcast_can_read(ring) : broadcast_can_write(ring);
    return way == SHOAL_READABLE ? ring_length(view) > 0 : ring_length(view) <= view->mask;
}

static bool ring_needs_probes(const void *handle, unsigned interest)
{
    return ring_is_broadcast(&((const shoal_ring *)handle)->view) && (interest & SHOAL_WRITABLE);
}

static struct event *queue_event(void *handle, unsigned way)
{
    (void)way;
    return &((struct workqueue_header *)((shoal_workqueue *)handle)->object.body)->changed;
}

static bool queue_is_ready(void *handle, unsigned way)
{
    (void)way;
    return workqueue_can_take(handle);
}

const struct readiness channel_readiness = {.event = channel_event, .is_ready = channel_is_ready};
const struct readiness ring_readiness = {ring_event, ring_is_ready, ring_prepare,
                                         ring_needs_probes};
const struct readiness workqueue_readiness = {.event = queue_event, .is_ready = queue_is_ready};
