#include "cli/bench/link.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Each queue has room for about this many bytes, within limits on the number of messages. */
#define QUEUE_BYTES (1 << 20)
#define MIN_DEPTH 2
#define MAX_RECORDS 16384
#define MAX_TENSORS 256

#define HEADER sizeof(uint64_t)

static void payload_write(const struct link *link, void *message, uint64_t number)
{
    if (link->touch)
        memset((char *)message + HEADER, (uint8_t)number, link->size - HEADER);
}

static void payload_check(const struct link *link, const void *message, uint64_t number)
{
    const uint8_t *payload = (const uint8_t *)message + HEADER;
    size_t length = link->size - HEADER;

    /* Bytes are all alike if each equals the next. */
    if (link->touch && length &&
        (payload[0] != (uint8_t)number || memcmp(payload, payload + 1, length - 1) != 0))
        pair_fail("%s: a message arrived damaged", link->transport->name);
}

static void *message_write(const struct link *link, void *message, uint64_t number)
{
    *(uint64_t *)message = number;
    payload_write(link, message, number);
    return message;
}

static uint64_t message_read(const struct link *link, const void *message)
{
    uint64_t number = *(const uint64_t *)message;

    payload_check(link, message, number);
    return number;
}

static uint32_t depth(const struct link *link, uint32_t most)
{
    size_t fit = QUEUE_BYTES / link->size;

    return fit < MIN_DEPTH ? MIN_DEPTH : fit > most ? most : fit;
}

static void open_rings(struct link *link, uint32_t capacity, uint32_t record_size)
{
    for (int incoming = 0; incoming < 2; incoming++) {
        char name[32];

        snprintf(name, sizeof(name), "%s-%d", link->transport->name, link->side->rank ^ incoming);
        pair_check(
            shoal_ring_open(link->side->domain, name,
                            SHOAL_OPTIONS(ring, .kind = SHOAL_RING_SPSC, .capacity = capacity,
                                          .record_size = record_size, .wait = link->wait,
                                          .placement = link->memory.placement),
                            incoming ? &link->in.ring : &link->out.ring));
    }
}

static void ring_open(struct link *link)
{
    open_rings(link, depth(link, MAX_RECORDS), link->size);
}

static void ring_send(struct link *link, uint64_t number)
{
    pair_check(shoal_ring_push(link->out.ring, message_write(link, link->buffer, number),
                               link->size, SHOAL_FOREVER));
}

static uint64_t ring_receive(struct link *link)
{
    pair_check(shoal_ring_pop(link->in.ring, link->size, SHOAL_FOREVER, link->buffer));
    return message_read(link, link->buffer);
}

static shoal_tensor tensor_write(const struct link *link, uint64_t number)
{
    int64_t bytes = (int64_t)link->size;
    shoal_tensor tensor;

    pair_check(
        shoal_tensor_alloc(link->side->domain, SHOAL_UINT8, 1, &bytes, &link->memory, &tensor));
    message_write(link, shoal_tensor_data(tensor), number);
    return tensor;
}

static uint64_t tensor_read(const struct link *link, shoal_tensor tensor)
{
    uint64_t number = message_read(link, shoal_tensor_data(tensor));

    pair_check(shoal_tensor_release(tensor));
    return number;
}

/* For a full queue and one tensor at each end, so that no stream has to grow the arena. */
static void reserve_tensors(const struct link *link)
{
    if (link->side->rank == 0)
        pair_check(shoal_arena_reserve(link->side->domain,
                                       (depth(link, MAX_TENSORS) + 2) * link->size, &link->memory));
}

static void tensor_open(struct link *link)
{
    reserve_tensors(link);
    open_rings(link, depth(link, MAX_TENSORS), 0);
}

static void tensor_send(struct link *link, uint64_t number)
{
    pair_check(shoal_ring_send(link->out.ring, tensor_write(link, number), SHOAL_FOREVER));
}

static uint64_t tensor_receive(struct link *link)
{
    shoal_tensor tensor;

    pair_check(shoal_ring_recv(link->in.ring, SHOAL_FOREVER, &tensor));
    return tensor_read(link, tensor);
}

static void rendezvous_open(struct link *link)
{
    char own = (char)link->side->rank, other = (char)!own;
    shoal_rendezvous *rendezvous;

    reserve_tensors(link);
    pair_check(shoal_rendezvous_open(link->side->domain, link->transport->name,
                                     SHOAL_OPTIONS(rendezvous, .wait = link->wait,
                                                   .depth = depth(link, MAX_TENSORS),
                                                   .placement = link->memory.placement),
                                     &rendezvous));
    pair_check(shoal_rendezvous_resolve(rendezvous, &own, 1, &link->out.channel));
    pair_check(shoal_rendezvous_resolve(rendezvous, &other, 1, &link->in.channel));
    shoal_rendezvous_close(rendezvous);
}

static void rendezvous_send(struct link *link, uint64_t number)
{
    shoal_message message = {.tensor = tensor_write(link, number)};

    pair_check(shoal_channel_send(link->out.channel, &message, SHOAL_FOREVER));
}

static uint64_t rendezvous_receive(struct link *link)
{
    shoal_message message;

    pair_check(shoal_channel_recv(link->in.channel, SHOAL_FOREVER, &message));
    return tensor_read(link, message.tensor);
}

/* A mailbox is a tensor that both hold for good, so that its memory is like the others'. */
static void mailbox_open(struct link *link)
{
    shoal_tensor own = tensor_write(link, 0), shared;

    open_rings(link, MIN_DEPTH, 0);
    pair_check(shoal_tensor_retain(own, &shared));
    pair_check(shoal_ring_send(link->out.ring, shared, SHOAL_FOREVER));
    pair_check(shoal_ring_recv(link->in.ring, SHOAL_FOREVER, &shared));
    link->out.mailbox = shoal_tensor_data(own);
    link->in.mailbox = shoal_tensor_data(shared);
}

static void mailbox_send(struct link *link, uint64_t number)
{
    _Atomic uint64_t *word = link->out.mailbox;

    payload_write(link, link->out.mailbox, number);
    atomic_store_explicit(word, number, memory_order_release); /* to mailbox_receive() */
    if (link->wait == SHOAL_WAIT_SLEEP)
        syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

/* The futex is the number's low half. */
static uint64_t mailbox_receive(struct link *link)
{
    _Atomic uint64_t *word = link->in.mailbox;
    uint64_t number;

    /* From mailbox_send(). */
    while ((number = atomic_load_explicit(word, memory_order_acquire)) == link->received) {
        if (link->wait == SHOAL_WAIT_SLEEP)
            syscall(SYS_futex, word, FUTEX_WAIT, (uint32_t)number, NULL, NULL, 0);
#ifdef __x86_64__
        else
            __builtin_ia32_pause();
#endif
    }
    payload_check(link, link->in.mailbox, number);
    return number;
}

static void open_descriptors(struct link *link, int out, int in)
{
    link->out.fd = out;
    link->in.fd = in;
    if (link->wait == SHOAL_WAIT_SPIN &&
        (fcntl(out, F_SETFL, O_NONBLOCK) || fcntl(in, F_SETFL, O_NONBLOCK)))
        pair_fail("%s: %s", link->transport->name, strerror(errno));
}

/* Where the system allows no buffer so large, these two keep a smaller one. */
static void pipe_open(struct link *link)
{
    fcntl(link->side->pipe_out, F_SETPIPE_SZ, QUEUE_BYTES);
    open_descriptors(link, link->side->pipe_out, link->side->pipe_in);
}

static void socket_open(struct link *link)
{
    setsockopt(link->side->socket, SOL_SOCKET, SO_SNDBUF, &(int){QUEUE_BYTES}, sizeof(int));
    open_descriptors(link, link->side->socket, link->side->socket);
}

static size_t moved(const struct link *link, ssize_t result)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        pair_fail("%s: %s", link->transport->name, strerror(errno));
    return result < 0 ? 0 : result;
}

static void descriptor_send(struct link *link, uint64_t number)
{
    const char *message = message_write(link, link->buffer, number);

    for (size_t done = 0; done < link->size;)
        done += moved(link, write(link->out.fd, message + done, link->size - done));
}

static uint64_t descriptor_receive(struct link *link)
{
    char *message = link->buffer;

    for (size_t done = 0; done < link->size;)
        done += moved(link, read(link->in.fd, message + done, link->size - done));
    return message_read(link, message);
}

const struct transport transports[TRANSPORTS] = {
    [RING] = {"ring", "records copied into and out of an SPSC ring", SHOAL_MAX_RECORD_SIZE,
              .is_shoal = true, .copies = true, .queues = true, ring_open, ring_send, ring_receive},
    [TENSOR] = {"tensor", "a tensor allocated, sent through a ring and released", MAX_MESSAGE,
                .is_shoal = true, .queues = true, tensor_open, tensor_send, tensor_receive},
    [RENDEZVOUS] = {"rendezvous", "the same, on a resolved key of a rendezvous", MAX_MESSAGE,
                    .is_shoal = true, .queues = true, rendezvous_open, rendezvous_send,
                    rendezvous_receive},
    [MAILBOX] = {"mailbox", "one bare slot of shared memory each way: the hardware's floor",
                 MAX_MESSAGE, .open = mailbox_open, mailbox_send, mailbox_receive},
    [PIPE] = {"pipe", "a pipe each way", MAX_MESSAGE, .copies = true, .queues = true, pipe_open,
              descriptor_send, descriptor_receive},
    [SOCKET] = {"socket", "a Unix stream socket", MAX_MESSAGE, .copies = true, .queues = true,
                socket_open, descriptor_send, descriptor_receive},
};
