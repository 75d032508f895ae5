#include <shoal/rendezvous.h>

#include "message.h"
#include "services.h"

static const struct field option_fields[] = {
    CHOICE_FIELD(shoal_rendezvous_options, mode, open_modes),
    CHOICE_FIELD(shoal_rendezvous_options, wait, wait_modes),
    FIELD(shoal_rendezvous_options, channels),
    FIELD(shoal_rendezvous_options, depth),
    FIELD(shoal_rendezvous_options, placement),
    {0},
};

static PyObject *rendezvous_open(UNUSED PyObject *type, PyObject *args)
{
    shoal_rendezvous_options options = {.size = sizeof(options)};
    shoal_rendezvous *rendezvous = NULL;
    OPENING(opening);

    if (!opening_begin(&opening, args, option_fields, &options))
        return NULL;
    BLOCKING(&opening.call)
        opening.call.status =
            shoal_rendezvous_open(opening.domain, opening.name, &options, &rendezvous);
    return (PyObject *)opening_finish(&opening, &rendezvous_service, rendezvous);
}

/* A channel's resource keeps its rendezvous's, through which poller.c watches the key. */
static PyObject *channel_open(UNUSED PyObject *type, PyObject *args)
{
    static const struct field fields[] = {FIELD(shoal_rendezvous_options, depth), {0}};
    shoal_rendezvous_options options = {0};
    shoal_channel *channel = NULL;
    struct resource *resource;
    const char *key;
    size_t size;
    OPENING(opening);

    if (!opening_begin_in(&opening, &rendezvous_service, args, fields, &options) ||
        !read_key(PyDict_GetItemString(opening.options, "key"), &key, &size))
        return NULL;
    opening.call.status = shoal_rendezvous_resolve(opening.call.resource->raw, key, size, &channel);
    if (!opening.call.status &&
        (opening.call.status = shoal_channel_set_depth(channel, options.depth)))
        shoal_channel_close(channel);
    if (!(resource = opening_finish(&opening, &channel_service, channel)))
        return NULL;
    resource->keeps = Py_NewRef((PyObject *)opening.call.resource);
    resource->lone_ends = 1;
    return (PyObject *)resource;
}

/* Where a call goes: to a key of a rendezvous, or to a channel if there is no key. */
struct address {
    void *raw;
    const char *key;
    size_t size;
};

static inline bool begin(struct call *call, PyObject *self, PyObject *key, struct address *address)
{
    if (!key)
        return (address->raw = call_begin(call, self, &channel_service)) && call_claim(call, 1);
    return read_key(key, &address->key, &address->size) &&
           (address->raw = call_begin(call, self, &rendezvous_service));
}

/* The arguments of a send. A channel's start at the second. */
enum {
    KEY,
    VALUE,
    TIMEOUT,
    SHARE,
    COPY,
    TAG,
    IS_DEAD,
    LEASE,
    SEND_ARGUMENTS
};

static PyObject *send_message(PyObject *self, PyObject *const given[SEND_ARGUMENTS])
{
    struct tensor *tensor = NULL;
    shoal_message message = {0};
    struct address to = {0};
    PyObject *result;
    uint64_t timeout;
    CALL(call);

    if (!read_timeout(given[TIMEOUT], &timeout) ||
        (given[TAG] && !read_number(given[TAG], "tag", UINT64_MAX, &message.tag)) ||
        !read_flag(given[IS_DEAD], &message.is_dead) ||
        ((message.has_lease = is_given(given[LEASE])) &&
         !read_lease(given[LEASE], &message.lease)) ||
        !begin(&call, self, given[KEY], &to))
        return NULL;
    if (given[VALUE] != Py_None) {
        if (!(tensor =
                  message_pack(call.resource->domain, given[VALUE], given[SHARE], given[COPY])))
            return NULL;
        message.tensor = tensor->raw;
    }
    WAITING(&call, timeout, TRY_FIRST)
        call.status = to.key ? shoal_rendezvous_send(to.raw, to.key, to.size, &message, call.slice)
                             : shoal_channel_send(to.raw, &message, call.slice);
    result = none_or_raise(call.status);
    if (tensor)
        message_settle(tensor, !call.status);
    return result;
}

static PyObject *rendezvous_send(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    static const struct signature signature = {
        "send", 2, 3, {"key", "value", "timeout", "share", "copy", "tag", "is_dead", "lease"}};
    PyObject *given[SEND_ARGUMENTS] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given) ? send_message(self, given)
                                                                   : NULL;
}

static PyObject *channel_send(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames)
{
    static const struct signature signature = {
        "send", 1, 2, {"value", "timeout", "share", "copy", "tag", "is_dead", "lease"}};
    PyObject *given[SEND_ARGUMENTS] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given + VALUE)
               ? send_message(self, given)
               : NULL;
}

static PyObject *value_of(struct resource *domain, const shoal_message *message)
{
    return message->tensor.opaque[0] ? message_unpack(domain, message->tensor) : Py_NewRef(Py_None);
}

#define LEASE_REFUSED                                                                           \
    "came with a lease, so it was dropped and its item given back; receive such messages with " \
    "recv_message()"

/* A lease that does not reach the caller goes back to its queue, since nobody could finish it. */
static PyObject *deliver_with_lease(const struct call *call, PyObject *key,
                                    const shoal_message *message, bool wants_lease)
{
    PyObject *value = NULL;

    if (wants_lease) {
        value = value_of(call->resource->domain, message);
    } else {
        shoal_tensor_release(message->tensor);
        raise_as(SHOAL_ERR_MISMATCH,
                 key ? "%R: a message on key %R " LEASE_REFUSED : "%R: a message " LEASE_REFUSED,
                 call->handle, key);
    }
    if (!value)
        shoal_lease_release(call->resource->domain->raw, &message->lease);
    return value;
}

static inline int take(const struct address *from, const shoal_recv_options *options,
                       uint64_t timeout, shoal_message *message)
{
    if (!from->key)
        return options->sender ? shoal_channel_recv_with(from->raw, options, timeout, message)
                               : shoal_channel_recv(from->raw, timeout, message);
    if (options->sender)
        return shoal_rendezvous_recv_with(from->raw, from->key, from->size, options, timeout,
                                          message);
    return shoal_rendezvous_recv(from->raw, from->key, from->size, timeout, message);
}

/* Returns the message's value. `given` is the key or NULL, the timeout and the sender. */
static PyObject *receive(PyObject *self, PyObject *const given[3], bool wants_lease,
                         shoal_message *message)
{
    shoal_recv_options options = {.size = sizeof(options)};
    uint64_t timeout, sender = 0;
    struct address from = {0};
    CALL(call);

    if (!read_timeout(given[1], &timeout) ||
        (given[2] && !read_number(given[2], "sender", UINT32_MAX, &sender)) ||
        !begin(&call, self, given[0], &from))
        return NULL;
    options.sender = (shoal_peer)sender;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = take(&from, &options, call.slice, message);
    if (call.status)
        return raise_status(call.status);
    if (unlikely(message->has_lease))
        return deliver_with_lease(&call, given[0], message, wants_lease);
    return value_of(call.resource->domain, message);
}

static PyObject *rendezvous_recv(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    static const struct signature signature = {"recv", 1, 2, {"key", "timeout", "sender"}};
    shoal_message message = {0};
    PyObject *given[3] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given)
               ? receive(self, given, false, &message)
               : NULL;
}

static PyObject *channel_recv(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                              PyObject *kwnames)
{
    static const struct signature signature = {"recv", 0, 1, {"timeout", "sender"}};
    shoal_message message = {0};
    PyObject *given[3] = {0};

    return sort_arguments(&signature, args, nargs, kwnames, given + 1)
               ? receive(self, given, false, &message)
               : NULL;
}

/* A channel passes no key. */
static PyObject *recv_message(PyObject *self, PyObject *args)
{
    shoal_message message = {0};
    PyObject *given[3] = {0}, *value;

    if (!PyArg_ParseTuple(args, "OO|O", &given[1], &given[2], &given[0]) ||
        !(value = receive(self, given, true, &message)))
        return NULL;
    return Py_BuildValue("NKINN", value, (unsigned long long)message.tag, message.sender,
                         PyBool_FromLong(message.is_dead),
                         message.has_lease ? lease_fields_new(&message.lease) : Py_NewRef(Py_None));
}

static PyObject *rendezvous_name(PyObject *self, UNUSED PyObject *nothing)
{
    CALL(call);
    shoal_rendezvous *rendezvous = call_begin(&call, self, &rendezvous_service);

    return rendezvous ? PyUnicode_DecodeFSDefault(shoal_rendezvous_name(rendezvous)) : NULL;
}

static PyObject *rendezvous_abort(PyObject *self, PyObject *args)
{
    CALL(call);
    shoal_rendezvous *rendezvous = call_begin(&call, self, &rendezvous_service);
    const char *text;
    int code;

    if (!rendezvous || !PyArg_ParseTuple(args, "is", &code, &text))
        return NULL;
    return none_or_raise(shoal_rendezvous_abort(rendezvous, code, text));
}

static PyObject *rendezvous_status(PyObject *self, UNUSED PyObject *nothing)
{
    shoal_abort_info info = {.size = sizeof(info)};
    CALL(call);
    shoal_rendezvous *rendezvous = call_begin(&call, self, &rendezvous_service);
    int status;

    if (!rendezvous)
        return NULL;
    if ((status = shoal_rendezvous_status(rendezvous, &info)))
        return raise_status(status);
    return Py_BuildValue("iIN", info.code, info.peer, text_new(info.text));
}

static PyMethodDef methods[] = {
    STATIC_METHOD("_open", rendezvous_open),
    FAST_METHOD(
        "send", rendezvous_send,
        "send($self, key, value, timeout=None, *, share=False, copy=False, tag=0, "
        "is_dead=False, lease=None)\n--\n\n"
        "Queues a value under a key, as Ring.send() does. It waits only for room.\n\n"
        "`tag`, `is_dead` and `lease` go to a receiver that calls recv_message(). The lease\n"
        "is then that one's to acknowledge; recv() would give it back, and raise."),
    FAST_METHOD("recv", rendezvous_recv,
                "recv($self, key, timeout=None, *, sender=None)\n--\n\n"
                "Takes the oldest value under a key, waiting for one.\n\n"
                "Once the peer `sender` has gone and the key has no message, it raises "
                "PeerDiedError."),
    {"_recv_message", recv_message, METH_VARARGS, NULL},
    {"_name", rendezvous_name, METH_NOARGS, NULL},
    {"_abort", rendezvous_abort, METH_VARARGS, NULL},
    {"_status", rendezvous_status, METH_NOARGS, NULL},
    {0},
};

static void close_rendezvous(void *raw)
{
    shoal_rendezvous_close(raw);
}

const struct service rendezvous_service = {
    "shoal._native.Rendezvous",
    close_rendezvous,
    (PyType_Slot[]){{Py_tp_methods, methods}, {0}},
};

static PyMethodDef channel_methods[] = {
    STATIC_METHOD("_open", channel_open),
    FAST_METHOD("send", channel_send,
                "send($self, value, timeout=None, *, share=False, copy=False, tag=0, "
                "is_dead=False, lease=None)\n--\n\nAs Rendezvous.send(), under this key."),
    FAST_METHOD("recv", channel_recv,
                "recv($self, timeout=None, *, sender=None)\n--\n\n"
                "As Rendezvous.recv(), under this key."),
    {"_recv_message", recv_message, METH_VARARGS, NULL},
    {0},
};

static void close_channel(void *raw)
{
    shoal_channel_close(raw);
}

const struct service channel_service = {
    "shoal._native.Channel",
    close_channel,
    (PyType_Slot[]){{Py_tp_methods, channel_methods}, {0}},
};
