/* What a sample means: whom the job waits for, and what else is amiss. */
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

/* Shorter waits are those of a job at work, unless they are for a peer that cannot run. */
#define LONG_WAIT 1.0
#define BUSY_SHARE 0.1 /* of a CPU */
#define NEARLY_FULL 0.9

void write_peer(FILE *out, const json_t *peer)
{
    fprintf(out, "pid %lld (%s)", number_at(peer, "pid"), text_at(peer, "command"));
}

void write_wait(FILE *out, const json_t *sample, const json_t *wait)
{
    const json_t *peer = sample_peer(sample, number_at(wait, "peer"));

    fputs(text_at(wait, "what"), out);
    if (text_at(wait, "key"))
        fprintf(out, " on key '%s'", text_at(wait, "key"));
    if (text_at(wait, "kind"))
        fprintf(out, " in %s '%s'", text_at(wait, "kind"), text_at(wait, "name"));
    if (peer) {
        fputs(": ", out);
        write_peer(out, peer);
    }
}

static bool is_in_state(const json_t *peer, const char *state)
{
    return !strcmp(text_at(peer, "state"), state);
}

static bool cannot_run(const json_t *peer)
{
    return is_in_state(peer, "stopped") || is_in_state(peer, "traced") || is_in_state(peer, "dead");
}

/* The longest of a peer's waits that matter, and with `named` of those for some other peer. */
static const json_t *chief_wait(const json_t *sample, const json_t *peer, bool named)
{
    const json_t *chief = NULL;
    json_t *wait;
    size_t i;

    if (cannot_run(peer))
        return NULL;
    json_array_foreach(json_object_get(peer, "waits"), i, wait) {
        const json_t *other = sample_peer(sample, number_at(wait, "peer"));

        if ((named && (!other || other == peer)) ||
            (real_at(wait, "seconds") < LONG_WAIT && !(other && cannot_run(other))))
            continue;
        if (!chief || real_at(wait, "seconds") > real_at(chief, "seconds"))
            chief = wait;
    }
    return chief;
}

static void write_doing(FILE *out, const json_t *sample, const json_t *peer)
{
    const json_t *wait = chief_wait(sample, peer, false);

    if (is_in_state(peer, "stopped")) {
        fprintf(out, "is stopped: kill -CONT %lld", number_at(peer, "pid"));
    } else if (is_in_state(peer, "traced")) {
        fputs("is held by a debugger", out);
    } else if (is_in_state(peer, "dead")) {
        fputs("has died; the next peer to wait or join recovers it", out);
    } else if (wait) {
        fputs("waits for ", out);
        write_wait(out, sample, wait);
    } else if (is_in_state(peer, "sleeping")) {
        fputs("sleeps outside Shoal", out);
    } else {
        fprintf(out, "is %s%s", text_at(peer, "state"),
                is_in_state(peer, "blocked") ? " in the kernel, as for a disk" : "");
    }
}

/* A peer in the graph of who waits for whom. */
struct vertex {
    const json_t *peer;
    struct vertex *next;
    double waited;
    size_t walk;    /* the first that came through here, from 1 */
    size_t waiters; /* whose waits all lead here */
    double longest; /* of those */
};

static void link_vertices(const json_t *sample, struct vertex *vertices, size_t count)
{
    for (size_t i = 0; i < count; i++)
        vertices[i].peer = json_array_get(json_object_get(sample, "peers"), i);
    for (struct vertex *from = vertices; from < vertices + count; from++) {
        const json_t *wait = chief_wait(sample, from->peer, true);

        from->waited = real_at(wait, "seconds");
        for (size_t i = 0; wait && i < count; i++)
            if (number_at(vertices[i].peer, "peer") == number_at(wait, "peer"))
                from->next = &vertices[i];
    }
}

static void report_circle(const struct vertex *first, json_t *findings)
{
    struct sentence sentence;
    FILE *out = sentence_begin(&sentence);

    fputs("These wait in a circle: ", out);
    write_peer(out, first->peer);
    for (const struct vertex *at = first->next; at; at = at == first ? NULL : at->next) {
        fputs(at == first->next ? " waits for " : ", which waits for ", out);
        write_peer(out, at->peer);
    }
    push(findings, sentence_end(&sentence));
}

static void report_root(const json_t *sample, const struct vertex *root, json_t *findings)
{
    struct sentence sentence;
    FILE *out = sentence_begin(&sentence);

    if (root->waiters)
        fprintf(out, "%zu %s waited %s for ", root->waiters,
                root->waiters == 1 ? "peer has" : "peers have", duration_text(root->longest).text);
    write_peer(out, root->peer);
    fputs(root->waiters ? ", which " : " ", out);
    write_doing(out, sample, root->peer);
    push(findings, sentence_end(&sentence));
}

static void find_waited_for(const json_t *sample, json_t *findings)
{
    size_t count = json_array_size(json_object_get(sample, "peers"));
    struct vertex *vertices = allocated(calloc(count + 1, sizeof(*vertices)));

    link_vertices(sample, vertices, count);
    for (size_t i = 0; i < count; i++) {
        struct vertex *at = &vertices[i];

        for (; at->next && !at->walk; at = at->next)
            at->walk = i + 1;
        if (at->walk == i + 1)
            report_circle(at, findings);
        at = &vertices[i];
        for (size_t hops = 0; at->next && hops < count; hops++)
            at = at->next;
        if (at->next || at == &vertices[i])
            continue;
        at->waiters++;
        at->longest = vertices[i].waited > at->longest ? vertices[i].waited : at->longest;
    }
    for (size_t i = 0; i < count; i++)
        if (vertices[i].waiters || cannot_run(vertices[i].peer))
            report_root(sample, &vertices[i], findings);
    free(vertices);
}

/* Waits that anyone could end lead to no peer. They matter once nobody is at work to end them. */
static void find_standstill(const json_t *sample, json_t *findings)
{
    const json_t *longest = NULL, *waiter = NULL;
    struct sentence sentence;
    json_t *peer;
    FILE *out;
    size_t i;

    json_array_foreach(json_object_get(sample, "peers"), i, peer) {
        const json_t *wait = chief_wait(sample, peer, false);

        if (!json_object_get(peer, "cpu_share") || real_at(peer, "cpu_share") > BUSY_SHARE ||
            !(wait || is_in_state(peer, "sleeping")))
            return;
        if (real_at(wait, "seconds") > real_at(longest, "seconds")) {
            longest = wait;
            waiter = peer;
        }
    }
    if (!longest)
        return;
    fputs("No peer is at work; ", out = sentence_begin(&sentence));
    write_peer(out, waiter);
    fprintf(out, " has waited longest, %s, for ", duration_text(real_at(longest, "seconds")).text);
    write_wait(out, sample, longest);
    push(findings, sentence_end(&sentence));
}

static void find_in_object(const json_t *object, json_t *findings)
{
    static const struct {
        const char *figure, *sentence;
    } alarms[] = {
        {"torn", "A peer died inside a step, so saves are refused; restore, or accept the tear"},
        {"partly_restored", "A restore was cut short; repeat it"},
    };
    const json_t *figures = json_object_get(object, "figures");
    const char *kind = text_at(object, "kind"), *name = text_at(object, "name");

    for (size_t i = 0; i < sizeof(alarms) / sizeof(*alarms); i++)
        if (number_at(figures, alarms[i].figure))
            push(findings, json_string(alarms[i].sentence));
    if (text_at(figures, "failure"))
        push(findings, json_sprintf("The last save failed: %s", text_at(figures, "failure")));
    if (number_at(figures, "missing") && !text_at(figures, "ended"))
        push(findings,
             json_sprintf("%lld of the %lld ranks of %s '%s' have yet to join",
                          number_at(figures, "missing"), number_at(figures, "ranks"), kind, name));
    if (number_at(figures, "set_aside"))
        push(findings, json_sprintf("Items of %s '%s' failed too often and are set aside: %lld",
                                    kind, name, number_at(figures, "set_aside")));
}

json_t *find_causes(const json_t *sample)
{
    const json_t *figures = json_object_get(sample, "figures");
    double used = real_at(figures, "used_bytes") / real_at(figures, "capacity_bytes");
    json_t *findings = allocated(json_array()), *object;
    size_t i;

    find_waited_for(sample, findings);
    if (!json_array_size(findings))
        find_standstill(sample, findings);
    json_array_foreach(json_object_get(sample, "objects"), i, object)
        find_in_object(object, findings);
    if (used >= NEARLY_FULL)
        push(findings, json_sprintf("%.0f%% of the domain's capacity is in use", 100 * used));
    return findings;
}
