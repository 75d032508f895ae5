/*
 * A sample in Prometheus's text format. It wants each metric's lines together and no series twice,
 * so they are first gathered in a tree: metric, then labels, then value.
 */
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

/* The format escapes three characters. Other control codes become the text \xNN. */
static void write_label(FILE *out, const char *text)
{
    bool in_control = false; /* UTF-8 has U+0080 to U+009F in two bytes */

    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        bool second = in_control;

        in_control = *at == 0xc2 && at[1] < 0xa0;
        if (*at == '\n')
            fputs("\\n", out);
        else if (*at == '"' || *at == '\\')
            fprintf(out, "\\%c", *at);
        else if (*at < ' ' || *at == 0x7f || in_control || second)
            fprintf(out, "\\\\x%02x", *at);
        else
            fputc(*at, out);
    }
}

/* A copy of `labels` with one more, unless `value` is NULL. */
static json_t *labelled(const json_t *labels, const char *name, const json_t *value)
{
    struct sentence sentence;
    FILE *out = sentence_begin(&sentence);

    fputs(labels ? json_string_value(labels) : "", out);
    if (value) {
        fprintf(out, "%s%s=\"", labels ? "," : "", name);
        if (json_is_string(value))
            write_label(out, json_string_value(value));
        else
            fprintf(out, "%lld", json_integer_value(value));
        fputc('"', out);
    }
    return sentence_end(&sentence);
}

/* The same with each of these members of `row`. */
static json_t *labelled_from(const json_t *labels, const json_t *row, const char *const *names)
{
    json_t *all = labelled(labels, *names, json_object_get(row, *names));

    while (*++names) {
        json_t *fewer = all;

        all = labelled(fewer, *names, json_object_get(row, *names));
        json_decref(fewer);
    }
    return all;
}

/* Text is a label on a metric that is always 1. Of two equal series the higher stays. */
static void add(json_t *metrics, const char *kind, const char *key, const json_t *labels,
                json_t *value)
{
    bool text = json_is_string(value);
    json_t *series, *all;
    char name[160];

    if (!value)
        return;
    snprintf(name, sizeof(name), "shoal_%s_%s%s", kind, key, text ? "_info" : "");
    for (char *space = name; (space = strchr(space, ' '));)
        *space = '_';
    if (!(series = json_object_get(metrics, name)))
        put(metrics, name, series = json_object());
    all = labelled(labels, key, text ? value : NULL);
    if (real_at(series, json_string_value(all)) <= json_number_value(value))
        put(series, json_string_value(all), text ? json_integer(1) : json_incref(value));
    json_decref(all);
}

static void add_figures(json_t *metrics, const char *kind, const json_t *labels, const json_t *row)
{
    const char *key;
    json_t *value;

    json_object_foreach(json_object_get(row, "figures"), key, value)
        add(metrics, kind, key, labels, value);
}

static void add_peer(json_t *metrics, const json_t *sample, const json_t *domain,
                     const json_t *peer)
{
    static const char *const keys[] = {"state",           "node",       "held_tensors",
                                       "allocated_bytes", "held_bytes", "step"};
    json_t *labels = labelled_from(domain, peer, (const char *[]){"peer", "pid", "command", NULL});
    json_t *wait;
    size_t i;

    for (i = 0; i < sizeof(keys) / sizeof(*keys); i++)
        add(metrics, "peer", keys[i], labels, json_object_get(peer, keys[i]));
    add(metrics, "peer", "cpu_seconds_total", labels, json_object_get(peer, "cpu_seconds"));
    json_array_foreach(json_object_get(peer, "waits"), i, wait) {
        const json_t *other = sample_peer(sample, number_at(wait, "peer"));
        json_t *some = labelled_from(labels, wait, (const char *[]){"what", "kind", "name", NULL});
        json_t *all = labelled(some, "for_pid", json_object_get(other, "pid"));

        add(metrics, "peer", "wait_seconds", all, json_object_get(wait, "seconds"));
        json_decref(all);
        json_decref(some);
    }
    json_decref(labels);
}

/* A job may use a new key for every message, and each would be new series for ever. */
static bool is_fleeting(const json_t *part)
{
    return !strcmp(text_at(part, "kind"), "channel") &&
           number_at(json_object_get(part, "figures"), "sent_total") <= 1;
}

static void add_object(json_t *metrics, const json_t *domain, const json_t *object)
{
    bool named = *text_at(object, "name");
    json_t *labels = labelled(domain, "name", named ? json_object_get(object, "name") : NULL);
    json_t *with_kind = labelled(labels, "kind", json_object_get(object, "kind")), *part;
    size_t i;

    if (named)
        add(metrics, "object", "bytes", with_kind, json_object_get(object, "bytes"));
    add_figures(metrics, text_at(object, "kind"), labels, object);
    json_array_foreach(json_object_get(object, "parts"), i, part) {
        json_t *all = labelled(labels, "part", json_object_get(part, "part"));

        if (!is_fleeting(part))
            add_figures(metrics, text_at(part, "kind"), all, part);
        json_decref(all);
    }
    json_decref(with_kind);
    json_decref(labels);
}

void print_prometheus(const json_t *sample)
{
    json_t *domain = labelled(NULL, "domain", json_object_get(sample, "domain"));
    json_t *metrics = allocated(json_object()), *row, *series, *value;
    const char *name, *labels;
    size_t i;

    add_figures(metrics, "domain", domain, sample);
    json_array_foreach(json_object_get(sample, "peers"), i, row)
        add_peer(metrics, sample, domain, row);
    json_array_foreach(json_object_get(sample, "objects"), i, row)
        add_object(metrics, domain, row);
    json_object_foreach(metrics, name, series) {
        printf("# TYPE %s %s\n", name, has_suffix(name, "_total") ? "counter" : "gauge");
        json_object_foreach(series, labels, value)
            printf("%s{%s} %.15g\n", name, labels, json_number_value(value));
    }
    json_decref(metrics);
    json_decref(domain);
}
