#include "ipc/poll/ready.h"

#include "ipc/rendezvous/rendezvous.h"
#include "ipc/ring/ring.h"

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
    const shoal_ring *ring = handle;
    const struct ring_view *view = &ring->view;

    if (way == SHOAL_WRITABLE)
        return view->geometry.lossy || ring_length(view) <= view->mask;
    if (ring_is_broadcast(view))
        return load_acquire(&view->header->tail) > load_relaxed(&ring->consumer.position);
    return ring_length(view) > 0;
}

const struct readiness channel_readiness = {channel_event, channel_is_ready, NULL};
const struct readiness ring_readiness = {ring_event, ring_is_ready, ring_prepare};
