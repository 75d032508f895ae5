#include "ipc/rendezvous/line.h"

#include <stdlib.h>
#include <string.h>

#include "shm/base/options.h"

struct line lines[LINES];

/* Also after a fork, since the child has none of the threads that stood in them. */
static void empty_lines(void)
{
    for (struct line *line = lines; line < lines + LINES; line++) {
        store_relaxed(&line->length, 0);
        pthread_mutex_init(&line->mutex, NULL);
        TAILQ_INIT(&line->receives);
    }
}

AT_LOAD static void set_up_lines(void)
{
    empty_lines();
    pthread_atfork(NULL, NULL, empty_lines);
}

static struct line *lock_line(const struct receive *receive)
{
    struct line *line = line_of(receive->request.key);

    pthread_mutex_lock(&line->mutex);
    return line;
}

static bool is_waiting(const struct receive *receive)
{
    return receive->status == WAITING;
}

static bool has_message(int status)
{
    return status <= SHOAL_ERR_INVALID || status == SHOAL_TIMED_OUT;
}

/* The owner passes through the mutex before it lets go of the receive or of its handle. */
static void conclude(struct line *line, struct receive *receive, int status)
{
    TAILQ_REMOVE(&line->receives, receive, link);
    atomic_fetch_sub(&line->length, 1);
    receive->error = has_message(status) ? strdup(shoal_last_error()) : NULL;
    receive->status = status;
    if (!receive->is_blocking || !pthread_equal(receive->thread, pthread_self()))
        event_wake(receive->wake);
}

static bool have_one_key(const struct request *one, const struct request *other)
{
    return one->rendezvous->table.header == other->rendezvous->table.header &&
           key_equal(one->key, other->key);
}

/* Hands out the key's messages, oldest receive first, until they run out or `last` has one. */
static void serve_up_to(struct line *line, const struct receive *last)
{
    for (struct receive *each = TAILQ_FIRST(&line->receives), *next; is_waiting(last);
         each = next) {
        int rc;

        next = TAILQ_NEXT(each, link);
        if (!have_one_key(&each->request, &last->request))
            continue;
        if ((rc = take_message(&each->request)) == SHOAL_EMPTY)
            return;
        conclude(line, each, rc);
    }
}

static bool sender_is_gone(const struct request *request, bool probe)
{
    shoal_domain *domain = request->rendezvous->object.domain;
    shoal_peer sender = request->options->sender;

    return sender && !(probe ? peer_alive(domain, sender) : peer_registered(domain, sender));
}

static int refuse_dead_sender(const struct request *request)
{
    return fail(SHOAL_ERR_PEER_DIED,
                "rendezvous '%s': the sender, peer %u, has died or left, and the key has no more "
                "messages",
                request->rendezvous->object.name, request->options->sender);
}

static void look(struct line *line, struct receive *receive, const shoal_token *token, bool probe)
{
    const struct request *request = &receive->request;
    /* Asked first, so that all it sent is found. */
    bool orphaned = sender_is_gone(request, probe);

    if (rendezvous_can_receive(request->rendezvous, request->key))
        serve_up_to(line, receive);
    if (!is_waiting(receive))
        return;
    if (shoal_token_is_cancelled(token))
        conclude(line, receive, SHOAL_CANCELLED);
    else if (object_is_deleted(&request->rendezvous->object))
        conclude(line, receive, object_refuse_deleted(&request->rendezvous->object));
    else if (orphaned)
        conclude(line, receive, refuse_dead_sender(request));
}

int receive_read_options(shoal_recv_options *options, const shoal_recv_options *given)
{
    int rc = options_read(options, given);

    if (rc || (rc = numa_resolve(options->placement)) < 0)
        return rc;
    options->copy |= options->placement.policy != SHOAL_PLACE_LOCAL;
    return 0;
}

void receive_begin(struct receive *receive)
{
    const shoal_token *token = receive->request.options->token;
    struct line *line;

    receive->token_id = token ? token->id : 0;
    receive->status = WAITING;
    line = lock_line(receive);
    TAILQ_INSERT_TAIL(&line->receives, receive, link);
    /* Before the look at the token: either that sees it cancelled, or cancel() sees this. */
    atomic_fetch_add(&line->length, 1);
    look(line, receive, token, false);
    pthread_mutex_unlock(&line->mutex);
}

bool receive_advance(struct receive *receive, bool probe)
{
    struct line *line = lock_line(receive);
    bool ended;

    if (is_waiting(receive))
        look(line, receive, NULL, probe);
    ended = !is_waiting(receive);
    pthread_mutex_unlock(&line->mutex);
    return ended;
}

bool receive_is_ready(struct receive *receive, const struct event *bell)
{
    const struct request *request = &receive->request;
    struct line *line = lock_line(receive);
    bool ready = !is_waiting(receive);

    if (!ready && bell)
        event_watch(request->rendezvous->object.domain,
                    table_arrival(&request->rendezvous->table, request->key), bell);
    ready = ready || rendezvous_can_receive(request->rendezvous, request->key) ||
            sender_is_gone(request, false);
    pthread_mutex_unlock(&line->mutex);
    return ready;
}

/* A message that was sent before the cancellation still goes to its receive. */
static void cancel_unless_served(struct line *line, struct receive *receive)
{
    serve_up_to(line, receive);
    if (is_waiting(receive))
        conclude(line, receive, SHOAL_CANCELLED);
}

bool receive_cancel(struct receive *receive)
{
    struct line *line = lock_line(receive);
    bool waiting = is_waiting(receive);

    if (waiting)
        conclude(line, receive, SHOAL_CANCELLED);
    pthread_mutex_unlock(&line->mutex);
    return waiting;
}

int receive_result(struct receive *receive)
{
    int status = receive->status;

    if (has_message(status))
        error_format("%s", receive->error ? receive->error : shoal_status_name(status));
    free(receive->error);
    return status;
}

/* Those with this token, or else those on this handle. */
static void cancel(const shoal_token *token, const shoal_rendezvous *rendezvous)
{
    for (struct line *line = lines; line < lines + LINES; line++) {
        if (!atomic_load(&line->length))
            continue;
        pthread_mutex_lock(&line->mutex);
        for (struct receive *each = TAILQ_FIRST(&line->receives), *next; each; each = next) {
            next = TAILQ_NEXT(each, link);
            if (token ? each->token_id == token->id : each->request.rendezvous == rendezvous)
                cancel_unless_served(line, each);
        }
        pthread_mutex_unlock(&line->mutex);
    }
}

void lines_cancel_handle(const shoal_rendezvous *rendezvous)
{
    cancel(NULL, rendezvous);
}

int shoal_token_open(shoal_token **opened)
{
    static _Atomic uint64_t tokens;
    shoal_token *token;

    if (!opened)
        return fail_null("the output");
    if (!(token = calloc(1, sizeof(*token))))
        return fail_no_heap();
    token->id = atomic_fetch_add(&tokens, 1) + 1;
    *opened = token;
    return 0;
}

void shoal_token_close(shoal_token *token)
{
    free(token);
}

int shoal_token_cancel(shoal_token *token)
{
    if (!token)
        return fail_null("the token");
    atomic_store(&token->cancelled, true);
    cancel(token, NULL);
    return 0;
}

bool shoal_token_is_cancelled(const shoal_token *token)
{
    return token && atomic_load(&token->cancelled);
}
