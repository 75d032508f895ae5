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

static PyObject *rendezvous_send(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    enum {
        KEY,
        VALUE,
        TIMEOUT,
        SHARE,
        COPY,
        TAG,
        IS_DEAD,
        LEASE,
        COUNT
    };
    static const struct signature signature = {
        "send", 2, 3, {"key", "value", "timeout", "share", "copy", "tag", "is_dead", "lease"}};
    PyObject *given[COUNT] = {0}, *result;
    shoal_rendezvous *rendezvous;
    struct tensor *tensor = NULL;
    shoal_message message = {0};
    uint64_t timeout;
    const char *key;
    size_t size;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_key(given[KEY], &key, &size) || !read_timeout(given[TIMEOUT], &timeout) ||
        (given[TAG] && !read_number(given[TAG], "tag", UINT64_MAX, &message.tag)) ||
        !read_flag(given[IS_DEAD], &message.is_dead) ||
        ((message.has_lease = is_given(given[LEASE])) &&
         !read_lease(given[LEASE], &message.lease)) ||
        !(rendezvous = call_begin(&call, self, &rendezvous_service)))
        return NULL;
    if (given[VALUE] != Py_None) {
        if (!(tensor =
                  message_pack(call.resource->domain, given[VALUE], given[SHARE], given[COPY])))
            return NULL;
        message.tensor = tensor->raw;
    }
    WAITING(&call, timeout, TRY_FIRST)
        call.status = shoal_rendezvous_send(rendezvous, key, size, &message, call.slice);
    result = none_or_raise(call.status);
    if (tensor)
        message_settle(tensor, !call.status);
    return result;
}

static PyObject *value_of(struct resource *domain, const shoal_message *message)
{
    return message->tensor.opaque[0] ? message_unpack(domain, message->tensor) : Py_NewRef(Py_None);
}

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
                 "%R: a message on key %R came with a lease, so it was dropped and its item given "
                 "back; receive such messages with recv_message()",
                 call->handle, key);
    }
    if (!value)
        shoal_lease_release(call->resource->domain->raw, &message->lease);
    return value;
}

/* Returns the message's value. */
static PyObject *receive(PyObject *self, PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                         bool wants_lease, shoal_message *message)
{
    static const struct signature signature = {"recv", 1, 2, {"key", "timeout", "sender"}};
    shoal_recv_options options = {.size = sizeof(options)};
    shoal_rendezvous *rendezvous;
    uint64_t timeout, sender = 0;
    PyObject *given[3] = {0};
    const char *key;
    size_t size;
    CALL(call);

    if (!sort_arguments(&signature, args, nargs, kwnames, given) ||
        !read_key(given[0], &key, &size) || !read_timeout(given[1], &timeout) ||
        (given[2] && !read_number(given[2], "sender", UINT32_MAX, &sender)) ||
        !(rendezvous = call_begin(&call, self, &rendezvous_service)))
        return NULL;
    options.sender = (shoal_peer)sender;
    WAITING(&call, timeout, TRY_FIRST)
        call.status = sender ? shoal_rendezvous_recv_with(rendezvous, key, size, &options,
                                                          call.slice, message)
                             : shoal_rendezvous_recv(rendezvous, key, size, call.slice, message);
    if (call.status)
        return raise_status(call.status);
    if (unlikely(message->has_lease))
        return deliver_with_lease(&call, given[0], message, wants_lease);
    return value_of(call.resource->domain, message);
}

static PyObject *rendezvous_recv(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                 PyObject *kwnames)
{
    shoal_message message = {0};

    return receive(self, args, nargs, kwnames, false, &message);
}

static PyObject *rendezvous_recv_message(PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                                         PyObject *kwnames)
{
    shoal_message message = {0};
    PyObject *value = receive(self, args, nargs, kwnames, true, &message);

    if (!value)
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
    FAST_METHOD("_recv_message", rendezvous_recv_message, NULL),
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
