/* Anonymous rendezvous that workers join, poll, abort and abandon, with tensors left inside. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/soak/item.h"

#define MAY_END (MAY(SHOAL_ERR_ABORTED) | MAY(SHOAL_CANCELLED))
#define MAY_USE (MAY(SHOAL_FULL) | MAY(SHOAL_EMPTY) | MAY(SHOAL_ERR_ABORTED) | MAY_WAIT)
#define PREFIX "anonymous-"
#define MOST_WAITING 4

/* The number in the name of the newest instance. */
static _Atomic uint64_t *newest;

static shoal_rendezvous *rendezvous;
static shoal_poller *poller;
static shoal_token *token;
static int waiting;

static void setup(void)
{
    newest = shared_memory(sizeof(*newest));
}

static int join_newest(void)
{
    char name[32];

    (void)snprintf(name, sizeof(name), PREFIX "%016" PRIx64, atomic_load(newest));
    return CALL(shoal_rendezvous_open(self.domain, name,
                                      SHOAL_OPTIONS(rendezvous, .mode = SHOAL_JOIN), &rendezvous),
                MAY_ALLOCATE | MAY(SHOAL_ERR_NOT_FOUND));
}

static bool enter(void)
{
    const shoal_rendezvous_options *options = SHOAL_OPTIONS(rendezvous, .channels = 2, .depth = 3);

    if (one_in(4) || join_newest()) {
        if (CALL(shoal_rendezvous_open(self.domain, NULL, options, &rendezvous), MAY_ALLOCATE))
            return false;
        atomic_store(newest,
                     strtoull(shoal_rendezvous_name(rendezvous) + strlen(PREFIX), NULL, 16));
    }
    assert_ok(shoal_poller_open(self.domain, NULL, &poller));
    assert_ok(shoal_token_open(&token));
    return true;
}

static void rest(void)
{
    CALL_VOID(shoal_rendezvous_close(rendezvous));
    CALL_VOID(shoal_poller_close(poller));
    shoal_token_close(token);
    if (waiting)
        found(ERRORS, 1, "%d receives were left without their callbacks", waiting);
    rendezvous = NULL;
    poller = NULL;
    token = NULL;
}

/* An abort's text is its code, spelled out. */
static bool is_aborted(void)
{
    shoal_abort_info info = {.size = sizeof(info)};

    CALL(shoal_rendezvous_status(rendezvous, &info), 0);
    if (info.code != strtol(info.text, NULL, 10))
        found(CORRUPTED, 1, "abort %d has the text '%s'", info.code, info.text);
    return info.code;
}

static void abort_it(void)
{
    int code = 1 + (int)draw(INT32_MAX);
    char text[16];

    (void)snprintf(text, sizeof(text), "%d", code);
    CALL(shoal_rendezvous_abort(rendezvous, code, text), 0);
}

static void accept_message(const shoal_message *message)
{
    if (item_from_tensor(message->tensor, "an anonymous rendezvous") != message->tag)
        found(CORRUPTED, 1, "the message of item %#" PRIx64 " has changed", message->tag);
    CALL(shoal_tensor_release(message->tensor), 0);
}

static void arrived(int status, const shoal_message *message, void *context)
{
    (void)context;
    waiting--;
    if (!CALL(status, MAY_END))
        accept_message(message);
}

static bool send_one(uint8_t key)
{
    shoal_message message = {.tag = item_mint()};

    if (item_to_tensor(message.tag, &message.tensor))
        return false;
    if (!CALL(shoal_rendezvous_send(rendezvous, &key, 1, &message, 0), MAY_USE))
        return true;
    CALL(shoal_tensor_release(message.tensor), 0);
    return false;
}

static bool receive_one(uint8_t key)
{
    shoal_message message;

    if (CALL(shoal_rendezvous_recv_with(rendezvous, &key, 1, SHOAL_OPTIONS(recv, .copy = one_in(2)),
                                        draw_timeout(), &message),
             MAY_USE | MAY_ALLOCATE))
        return false;
    accept_message(&message);
    return true;
}

static void receive_later(uint8_t key)
{
    const shoal_recv_options *options = SHOAL_OPTIONS(recv, .token = one_in(2) ? token : NULL);

    if (waiting < MOST_WAITING)
        waiting += !CALL(
            shoal_rendezvous_recv_async(rendezvous, &key, 1, options, poller, arrived, NULL), 0);
    CALL(shoal_poll(poller, draw_timeout(), 0, NULL, NULL), MAY(SHOAL_EMPTY) | MAY_WAIT);
}

static bool step(void)
{
    uint8_t key = (uint8_t)draw(3);
    bool aborted, moved;

    if (!rendezvous && !enter())
        return false;
    if (one_in(40))
        abort_it();
    if (one_in(40))
        CALL(shoal_token_cancel(token), 0);
    if (one_in(4))
        receive_later(key);
    aborted = is_aborted();
    moved = one_in(3) ? receive_one(key) : send_one(key);
    if (aborted && moved)
        found(ERRORS, 1, "a send or a receive got past an abort");
    if (one_in(aborted ? 3 : 30))
        rest();
    return moved;
}

static void audit(void)
{
    if (!join_newest())
        found(ERRORS, 1, "'%s' has outlived its handles", shoal_rendezvous_name(rendezvous));
}

const struct activity abort_activity = {
    .name = "aborts", .weight = 2, .setup = setup, .step = step, .rest = rest, .audit = audit};
