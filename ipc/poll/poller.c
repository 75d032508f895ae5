/*
 * Pollers. All that they have in shared memory is a bell to sleep on; see shm/wait.c.
 *
 * A poller's mutex is taken before a line's, and is never held over a callback or a sleep.
 */
#include <stdlib.h>

#include "ipc/poll/descriptor.h"
#include "ipc/poll/job.h"
#include "ipc/poll/ready.h"
#include "ipc/rendezvous/line.h"
#include "shm/base/clock.h"
#include "shm/base/options.h"

#define BOTH_WAYS (SHOAL_READABLE | SHOAL_WRITABLE)

struct source {
    void *handle;
    const struct readiness *kind;
    unsigned interest;
    void *context;
};

struct call {
    struct receive receive;
    shoal_recv_callback *done;
    void *context;
    shoal_recv_options options;
    shoal_message message;
    struct binding binding;
    struct key key;
    TAILQ_ENTRY(call) link;
};

TAILQ_HEAD(calls, call);
TAILQ_HEAD(jobs, job);

struct shoal_poller {
    shoal_domain *domain;
    shoal_wait_mode wait;
    struct event *bell;
    _Atomic uint32_t users; /* the handle, and each shoal_poll() under way */
    _Atomic bool closed;
    _Atomic(struct descriptor_thread *) descriptor;
    _Atomic uint64_t last_probe;

    pthread_mutex_t mutex; /* over what follows */
    struct source *sources;
    size_t source_count, source_room;
    size_t next_source;   /* to be looked at first */
    struct calls pending; /* newest first */
    struct calls due;     /* oldest first */
    struct jobs jobs, due_jobs;
};

static int enter(const shoal_poller *poller)
{
    if (!poller)
        return fail(SHOAL_ERR_INVALID, "the poller is NULL");
    if (poller->domain->forked)
        return error_negative(domain_refuse(poller->domain));
    if (atomic_load(&poller->closed))
        return fail(SHOAL_ERR_STALE, "the poller is being closed");
    return 0;
}

int poller_enter_with(const shoal_poller *poller, const void *handle)
{
    const struct object *object = handle;
    int rc;

    if ((rc = enter(poller)) || (rc = object_enter(handle)))
        return rc;
    if (object->domain != poller->domain)
        return fail(SHOAL_ERR_INVALID,
                    "%s '%s' was not opened through the poller's handle of domain '%s'; each "
                    "domain needs a poller of its own",
                    object->kind->name, object->name, poller->domain->name);
    return 0;
}

int shoal_poller_open(shoal_domain *domain, const shoal_poller_options *given,
                      shoal_poller **opened)
{
    shoal_poller_options options;
    shoal_poller *poller;
    int rc;

    if (!opened)
        return fail_null("the output");
    if ((rc = domain_enter(domain)) || (rc = options_read(&options, given)) ||
        (rc = options_check_modes(SHOAL_CREATE, options.wait)))
        return rc;
    if (!(poller = malloc(sizeof(*poller))))
        return fail_no_heap();
    *poller = (shoal_poller){
        .domain = domain, .wait = options.wait, .bell = bell_draw(domain), .users = 1};
    pthread_mutex_init(&poller->mutex, NULL);
    TAILQ_INIT(&poller->pending);
    TAILQ_INIT(&poller->due);
    TAILQ_INIT(&poller->jobs);
    TAILQ_INIT(&poller->due_jobs);
    domain_ref(domain, 1);
    *opened = poller;
    return 0;
}

static void let_go(shoal_poller *poller)
{
    struct descriptor_thread *descriptor;

    if (atomic_fetch_sub(&poller->users, 1) != 1)
        return;
    if ((descriptor = atomic_load(&poller->descriptor)))
        descriptor_stop(descriptor);
    domain_unref(poller->domain);
    pthread_mutex_destroy(&poller->mutex);
    free(poller->sources);
    free(poller);
}

/* Unlocks after a change that a sleeper must look at. */
static void announce(shoal_poller *poller)
{
    pthread_mutex_unlock(&poller->mutex);
    event_wake(poller->bell);
}

static size_t find_source(const shoal_poller *poller, const void *handle)
{
    size_t index = 0;

    while (index < poller->source_count && poller->sources[index].handle != handle)
        index++;
    return index;
}

static int append_source(shoal_poller *poller)
{
    if (poller->source_count == poller->source_room) {
        size_t room = max_u64(2 * poller->source_room, 8);
        struct source *sources = reallocarray(poller->sources, room, sizeof(*sources));

        if (!sources)
            return fail_no_heap();
        poller->sources = sources;
        poller->source_room = room;
    }
    poller->source_count++;
    return 0;
}

static int add(shoal_poller *poller, struct source source)
{
    int rc = poller_enter_with(poller, source.handle);
    size_t index;

    if (rc)
        return rc;
    if (!source.interest || source.interest > BOTH_WAYS)
        return fail(SHOAL_ERR_INVALID,
                    "an interest is SHOAL_READABLE, SHOAL_WRITABLE or both, not %u",
                    source.interest);
    if (source.kind->prepare && (rc = source.kind->prepare(source.handle, source.interest)))
        return rc;
    pthread_mutex_lock(&poller->mutex);
    index = find_source(poller, source.handle);
    if (index < poller->source_count || !(rc = append_source(poller)))
        poller->sources[index] = source;
    announce(poller);
    return rc;
}

int shoal_poller_add_channel(shoal_poller *poller, shoal_channel *channel, unsigned interest,
                             void *context)
{
    return add(poller, (struct source){channel, &channel_readiness, interest, context});
}

int shoal_poller_add_ring(shoal_poller *poller, shoal_ring *ring, unsigned interest, void *context)
{
    return add(poller, (struct source){ring, &ring_readiness, interest, context});
}

int shoal_poller_add_workqueue(shoal_poller *poller, shoal_workqueue *queue, void *context)
{
    return add(poller, (struct source){queue, &workqueue_readiness, SHOAL_READABLE, context});
}

int shoal_poller_remove(shoal_poller *poller, const void *handle)
{
    int rc = enter(poller);
    size_t index;

    if (rc)
        return rc;
    pthread_mutex_lock(&poller->mutex);
    if ((index = find_source(poller, handle)) < poller->source_count)
        poller->sources[index] = poller->sources[--poller->source_count];
    else
        rc = fail(SHOAL_ERR_NOT_FOUND, "the handle has not been added to this poller");
    pthread_mutex_unlock(&poller->mutex);
    return rc;
}

int shoal_rendezvous_recv_async(shoal_rendezvous *rendezvous, const void *key, size_t key_size,
                                const shoal_recv_options *options, shoal_poller *poller,
                                shoal_recv_callback *done, void *context)
{
    struct call *call;
    int rc = done ? poller_enter_with(poller, rendezvous) : fail_null("the callback");

    if (rc)
        return rc;
    if (!(call = calloc(1, sizeof(*call))))
        return fail_no_heap();
    if ((rc = rendezvous_enter(rendezvous, key, key_size, &call->key)) ||
        (rc = receive_read_options(&call->options, options))) {
        free(call);
        return rc;
    }
    call->done = done;
    call->context = context;
    call->receive.wake = poller->bell;
    call->receive.request =
        (struct request){rendezvous, &call->key, &call->binding, &call->options, &call->message};
    pthread_mutex_lock(&poller->mutex);
    receive_begin(&call->receive);
    TAILQ_INSERT_HEAD(&poller->pending, call, link);
    announce(poller);
    return 0;
}

void poller_add_job(shoal_poller *poller, struct job *job)
{
    pthread_mutex_lock(&poller->mutex);
    TAILQ_INSERT_TAIL(&poller->jobs, job, link);
    announce(poller);
}

/* Given a bell, these first have it watch what they look at. */
static unsigned source_ready(const struct source *source, const struct event *bell)
{
    const struct object *object = source->handle;
    unsigned ready = 0;

    for (unsigned way = SHOAL_READABLE; way <= SHOAL_WRITABLE; way <<= 1) {
        if (!(source->interest & way))
            continue;
        if (bell)
            event_watch(object->domain, source->kind->event(source->handle, way), bell);
        if (object_is_deleted(object) || source->kind->is_ready(source->handle, way))
            ready |= way;
    }
    return ready;
}

static bool has_work(shoal_poller *poller, bool with_sources, struct waiter *waiter)
{
    const struct event *bell = wait_is_armed(waiter) ? poller->bell : NULL;
    bool found;

    pthread_mutex_lock(&poller->mutex);
    found = atomic_load(&poller->closed) || !TAILQ_EMPTY(&poller->due) ||
            !TAILQ_EMPTY(&poller->due_jobs);
    for (size_t i = 0; with_sources && i < poller->source_count && !found; i++) {
        const struct source *source = &poller->sources[i];

        found = source_ready(source, bell);
        if (source->kind->needs_probes &&
            source->kind->needs_probes(source->handle, source->interest))
            waiter->last_probe = &poller->last_probe; /* for its short naps */
    }
    for (struct call *call = TAILQ_FIRST(&poller->pending); call && !found;
         call = TAILQ_NEXT(call, link))
        found = receive_is_ready(&call->receive, bell);
    for (struct job *job = TAILQ_FIRST(&poller->jobs); job && !found; job = TAILQ_NEXT(job, link)) {
        found = job->is_over(job, bell);
        waiter->last_probe = &poller->last_probe;
        waiter->is_punctual = true; /* a run may have a deadline */
    }
    pthread_mutex_unlock(&poller->mutex);
    return found;
}

static int await_work(shoal_poller *poller, struct waiter *waiter, bool with_sources)
{
    const struct wait_cause cause = {.what = "anything that it polls", .object = NO_OBJECT};
    int rc;

    do {
        if ((rc = wait_slowly(waiter, poller->bell, &cause)) < 0)
            return rc;
    } while (!has_work(poller, with_sources, waiter));
    return 0;
}

/* Newest first: once a receive has been served, so have all before it on its key. */
static void collect_calls(shoal_poller *poller)
{
    struct calls ended = TAILQ_HEAD_INITIALIZER(ended);

    pthread_mutex_lock(&poller->mutex);
    for (struct call *call = TAILQ_FIRST(&poller->pending), *next; call; call = next) {
        next = TAILQ_NEXT(call, link);
        if (atomic_load(&poller->closed))
            receive_cancel(&call->receive);
        if (receive_advance(&call->receive, false)) {
            TAILQ_REMOVE(&poller->pending, call, link);
            TAILQ_INSERT_HEAD(&ended, call, link);
        }
    }
    TAILQ_CONCAT(&poller->due, &ended, link);
    pthread_mutex_unlock(&poller->mutex);
}

static struct call *next_due(shoal_poller *poller)
{
    struct call *call;

    pthread_mutex_lock(&poller->mutex);
    if ((call = TAILQ_FIRST(&poller->due)))
        TAILQ_REMOVE(&poller->due, call, link);
    pthread_mutex_unlock(&poller->mutex);
    return call;
}

static void make_due(shoal_poller *poller, struct job *job)
{
    struct job *before = TAILQ_LAST(&poller->due_jobs, jobs);

    TAILQ_REMOVE(&poller->jobs, job, link);
    while (before && before->order > job->order)
        before = TAILQ_PREV(before, jobs, link);
    if (before)
        TAILQ_INSERT_AFTER(&poller->due_jobs, before, job, link);
    else
        TAILQ_INSERT_HEAD(&poller->due_jobs, job, link);
}

/* Until a pass finds none, or a job that ended behind the pass would come after later ones. */
static void collect_jobs(shoal_poller *poller)
{
    pthread_mutex_lock(&poller->mutex);
    for (bool again = true; again;) {
        again = false;
        for (struct job *job = TAILQ_FIRST(&poller->jobs), *next; job; job = next) {
            next = TAILQ_NEXT(job, link);
            if (job->is_over(job, NULL) || atomic_load(&poller->closed)) {
                make_due(poller, job);
                again = true;
            }
        }
    }
    pthread_mutex_unlock(&poller->mutex);
}

static struct job *next_due_job(shoal_poller *poller)
{
    struct job *job;

    pthread_mutex_lock(&poller->mutex);
    if ((job = TAILQ_FIRST(&poller->due_jobs)))
        TAILQ_REMOVE(&poller->due_jobs, job, link);
    pthread_mutex_unlock(&poller->mutex);
    return job;
}

/* One at a time, so that a callback that polls keeps the order. False if there were none. */
static bool run_callbacks(shoal_poller *poller)
{
    bool ran = false;

    collect_calls(poller);
    for (struct call *call; (call = next_due(poller)); ran = true) {
        call->done(receive_result(&call->receive), &call->message, call->context);
        free(call);
    }
    collect_jobs(poller);
    for (struct job *job; (job = next_due_job(poller)); ran = true)
        job->complete(job);
    return ran;
}

static size_t collect_events(shoal_poller *poller, size_t room, shoal_poll_event *events)
{
    size_t count = 0;

    pthread_mutex_lock(&poller->mutex);
    for (size_t left = poller->source_count; left && count < room; left--) {
        const struct source *source =
            &poller->sources[poller->next_source++ % poller->source_count];
        unsigned ready = source_ready(source, NULL);

        if (ready)
            events[count++] = (shoal_poll_event){source->context, ready};
    }
    pthread_mutex_unlock(&poller->mutex);
    return count;
}

static int poll_until(shoal_poller *poller, uint64_t timeout, size_t room, shoal_poll_event *events,
                      size_t *count)
{
    struct waiter waiter = waiter_for(poller->domain, poller->wait, timeout);
    int rc;

    /* A poller that never sleeps must still learn of deaths. */
    domain_tend(poller->domain, clock_now());
    do {
        bool ran = run_callbacks(poller);
        struct descriptor_thread *descriptor = atomic_load(&poller->descriptor);

        if ((*count = collect_events(poller, room, events)) || ran)
            return 0;
        if (atomic_load(&poller->closed))
            return SHOAL_CANCELLED;
        if (descriptor)
            descriptor_lower(descriptor);
    } while (!(rc = await_work(poller, &waiter, room)));
    if (rc == SHOAL_TIMED_OUT && !timeout)
        return SHOAL_EMPTY;
    if (rc == SHOAL_TIMED_OUT)
        error_timed_out("a poller of domain", poller->domain->name, "anything to be ready", NULL);
    return rc;
}

int shoal_poll(shoal_poller *poller, uint64_t timeout, size_t room, shoal_poll_event *events,
               size_t *count)
{
    int rc = room && (!events || !count) ? fail_null("the output") : enter(poller);
    size_t found;

    if (rc)
        return rc;
    atomic_fetch_add(&poller->users, 1);
    rc = poll_until(poller, timeout, room, events, &found);
    let_go(poller);
    if (!rc && count)
        *count = found;
    return rc;
}

static void await_in_thread(void *context)
{
    shoal_poller *poller = context;
    struct waiter waiter = waiter_for(poller->domain, SHOAL_WAIT_SLEEP, SHOAL_FOREVER);

    while (await_work(poller, &waiter, true))
        continue;
}

int shoal_poller_descriptor(shoal_poller *poller, int *fd)
{
    struct descriptor_thread *descriptor;
    int rc = fd ? enter(poller) : fail_null("the output");

    if (rc)
        return rc;
    pthread_mutex_lock(&poller->mutex);
    if ((descriptor = atomic_load(&poller->descriptor)) ||
        !(rc = descriptor_start(await_in_thread, poller, &descriptor))) {
        atomic_store(&poller->descriptor, descriptor);
        *fd = descriptor->fd;
    }
    pthread_mutex_unlock(&poller->mutex);
    return rc;
}

void shoal_poller_close(shoal_poller *poller)
{
    if (!poller || poller->domain->forked || atomic_exchange(&poller->closed, true))
        return;
    pthread_mutex_lock(&poller->mutex);
    poller->source_count = 0;
    announce(poller);
    run_callbacks(poller);
    let_go(poller);
}
