/* One look at a domain, and what two looks say together. */
#include <glob.h>
#include <inttypes.h>
#include <shoal/observe.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

struct live {
    char *name;
    int count;
};

static void count_if_live(const char *name, void *context)
{
    struct live *live = context;

    if (shoal_domain_remove(name, true, NULL) == SHOAL_ERR_BUSY && !live->count++)
        live->name = allocated(strdup(name));
}

char *choose_domain(int argc, char **argv, int first, int failure)
{
    const char *name = first < argc ? argv[first] : getenv("SHOAL_DOMAIN");
    struct live live = {0};

    if (argc - first > 1) {
        complain("name one domain, not %d", argc - first);
        usage_error(argv[0]);
    }
    if (name && (*name || first < argc))
        return allocated(strdup(name));
    if (shoal_domain_list(count_if_live, &live)) {
        complain("%s", shoal_last_error());
        exit(failure);
    }
    if (live.count == 1)
        return live.name;
    free(live.name);
    if (live.count) {
        complain("%d domains are live, so name one; 'shoal ls' lists them", live.count);
        usage_error(argv[0]);
    }
    complain("no domain is live; one that is backed by a file must be named by its path");
    exit(failure);
}

double clock_seconds(void)
{
    return (double)nanoseconds_now() / 1e9;
}

bool has_suffix(const char *key, const char *suffix)
{
    const char *last = strrchr(key, '_');

    return last && !strcmp(last, suffix);
}

json_t *sample_peer(const json_t *sample, json_int_t peer)
{
    json_t *row;
    size_t i;

    json_array_foreach(json_object_get(sample, "peers"), i, row)
        if (number_at(row, "peer") == peer)
            return row;
    return NULL;
}

static json_t *count_json(uint64_t count)
{
    return json_integer((json_int_t)(count & INT64_MAX));
}

static json_t *seconds_json(uint64_t nanoseconds)
{
    return json_real((double)nanoseconds / 1e9);
}

/* A key with a NUL in it is some struct, and shorter in hexadecimal. */
static json_t *key_json(const void *key, size_t size)
{
    struct sentence hex;

    if (!memchr(key, 0, size))
        return bytes_json(key, size);
    fputs("hex:", sentence_begin(&hex));
    for (size_t i = 0; i < size; i++)
        fprintf(hex.out, "%02x", ((const unsigned char *)key)[i]);
    return sentence_end(&hex);
}

static json_t *node_of_cpu(int cpu)
{
    char pattern[64];
    glob_t found;
    long node = 0; /* a kernel without NUMA */

    snprintf(pattern, sizeof(pattern), "/sys/devices/system/cpu/cpu%d/node[0-9]*", cpu);
    if (!glob(pattern, 0, NULL, &found))
        node = strtol(strrchr(found.gl_pathv[0], 'e') + 1, NULL, 10);
    globfree(&found);
    return json_integer(node);
}

static const char *state_name(char letter, bool waits)
{
    if (letter == 'T' || letter == 't')
        return letter == 'T' ? "stopped" : "traced";
    if (letter == 'D')
        return "blocked";
    return waits ? "waiting" : letter == 'R' ? "running" : "sleeping";
}

/* proc(5) numbers the fields. The command, which is the second, may have any byte in it. */
static void read_process(const shoal_peer_info *peer, json_t *row)
{
    char path[32], text[1024] = "", *fields[40] = {0}, *open, *rest;
    FILE *file;

    snprintf(path, sizeof(path), "/proc/%d/stat", peer->pid);
    if (!(file = fopen(path, "re")))
        return;
    text[fread(text, 1, sizeof(text) - 1, file)] = '\0';
    fclose(file);
    if (!(open = strchr(text, '(')) || !(rest = strrchr(open, ')')))
        return;
    put(row, "command", bytes_json(open + 1, (size_t)(rest - open - 1)));
    for (int number = 2; number < 40; number++)
        if (!(fields[number] = strsep(&rest, " ")))
            return;
    put(row, "state", json_string(state_name(*fields[3], peer->waits)));
    put(row, "node", node_of_cpu((int)strtol(fields[39], NULL, 10)));
    put(row, "cpu_seconds",
        json_real((strtod(fields[14], NULL) + strtod(fields[15], NULL)) /
                  (double)sysconf(_SC_CLK_TCK)));
}

static json_t *wait_json(const shoal_wait_info *wait)
{
    json_t *row = allocated(json_object());

    put(row, "what", text_json(wait->what));
    put(row, "seconds", seconds_json(wait->waited_ns));
    if (*wait->kind) {
        put(row, "kind", text_json(wait->kind));
        put(row, "name", text_json(wait->name));
    }
    if (wait->key)
        put(row, "key", key_json(wait->key, wait->key_size));
    if (wait->peer)
        put(row, "peer", json_integer(wait->peer));
    return row;
}

static void add_peer(const shoal_peer_info *peer, void *sample)
{
    json_t *row = allocated(json_object()), *waits = json_array();

    put(row, "peer", json_integer(peer->peer));
    put(row, "pid", json_integer(peer->pid));
    put(row, "command", text_json(peer->command));
    put(row, "state", json_string(!peer->alive ? "dead" : peer->waits ? "waiting" : "alive"));
    if (peer->visible)
        read_process(peer, row);
    put(row, "held_tensors", count_json(peer->held_tensors));
    put(row, "held_bytes", count_json(peer->held_bytes));
    put(row, "allocated_bytes", count_json(peer->allocated_bytes));
    if (peer->takes_steps) {
        put(row, "step", count_json(peer->step));
        put(row, "in_step", json_boolean(peer->in_step));
    }
    for (const shoal_wait_info *wait = peer->waits; wait; wait = wait->next)
        push(waits, wait_json(wait));
    put(row, "waits", waits);
    push(json_object_get(sample, "peers"), row);
}

static void add_figure(const json_t *sample, const shoal_figure *figure, json_t *figures)
{
    const char *unit = "";
    json_t *value = NULL;
    char key[80];

    if (figure->type == SHOAL_FIGURE_TEXT) {
        value = text_json(figure->text);
    } else if (figure->type == SHOAL_FIGURE_NANOSECONDS) {
        unit = "_seconds";
        value = seconds_json(figure->value);
    } else if (figure->type == SHOAL_FIGURE_PEER) {
        unit = "_pid";
        value = json_incref(json_object_get(sample_peer(sample, (json_int_t)figure->value), "pid"));
        if (!value)
            return;
    } else {
        unit = figure->type == SHOAL_FIGURE_TOTAL   ? "_total"
               : figure->type == SHOAL_FIGURE_BYTES ? "_bytes"
                                                    : "";
        value = count_json(figure->value);
    }
    snprintf(key, sizeof(key), "%s%s", figure->name, unit);
    put(figures, key, value);
}

static void add_object(const shoal_object_info *object, void *sample)
{
    json_t *row = allocated(json_object()), *figures = allocated(json_object());
    json_t *list = json_object_get(sample, "objects");

    put(row, "kind", text_json(object->kind));
    if (object->part) {
        put(row, "part", key_json(object->part, object->part_size));
        list = json_object_get(json_array_get(list, json_array_size(list) - 1), "parts");
    } else {
        put(row, "name", text_json(object->name));
        put(row, "bytes", count_json(object->bytes));
    }
    put(row, "id", json_sprintf("%016" PRIx64, object->id));
    for (const shoal_figure *figure = object->figures; figure; figure = figure->next)
        add_figure(sample, figure, figures);
    put(row, "figures", figures);
    if (!object->part)
        put(row, "parts", json_array());
    push(list, row);
}

static void index_by_id(const json_t *rows, json_t *index)
{
    json_t *row;
    size_t i;

    json_array_foreach(rows, i, row)
        put(index, text_at(row, "id"), json_incref(json_object_get(row, "figures")));
}

/* A total that has gone back, as in a restore, has no rate. */
static void add_rates(json_t *rows, const json_t *index, double seconds)
{
    json_t *row, *value;
    const char *key;
    size_t i;

    json_array_foreach(rows, i, row) {
        json_t *earlier = json_object_get(index, text_at(row, "id")), *rates = json_object();
        json_t *figures = json_object_get(row, "figures");

        json_object_foreach(figures, key, value) {
            double rate = (double)(json_integer_value(value) - number_at(earlier, key)) / seconds;

            if (has_suffix(key, "_total") && json_object_get(earlier, key) && rate >= 0)
                put(rates, key, json_real(rate));
        }
        put(row, "rates", rates);
    }
}

static void compare(json_t *sample, const json_t *before)
{
    double seconds = real_at(sample, "clock_seconds") - real_at(before, "clock_seconds");
    json_t *index = allocated(json_object()), *row;
    size_t i;

    put(sample, "interval_seconds", json_real(seconds));
    index_by_id(json_object_get(before, "objects"), index);
    json_array_foreach(json_object_get(before, "objects"), i, row)
        index_by_id(json_object_get(row, "parts"), index);
    add_rates(json_object_get(sample, "objects"), index, seconds);
    json_array_foreach(json_object_get(sample, "objects"), i, row)
        add_rates(json_object_get(row, "parts"), index, seconds);
    json_decref(index);
    json_array_foreach(json_object_get(sample, "peers"), i, row) {
        const json_t *earlier = sample_peer(before, number_at(row, "peer"));

        if (json_object_get(row, "cpu_seconds") && json_object_get(earlier, "cpu_seconds") &&
            number_at(row, "pid") == number_at(earlier, "pid"))
            put(row, "cpu_share",
                json_real((real_at(row, "cpu_seconds") - real_at(earlier, "cpu_seconds")) /
                          seconds));
    }
}

static json_t *stats_json(const shoal_domain_stats *stats)
{
    return allocated(json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "peers", count_json(stats->peers),
        "objects", count_json(stats->objects), "tensors", count_json(stats->tensors),
        "recoveries_total", count_json(stats->recoveries), "capacity_bytes",
        count_json(stats->capacity), "used_bytes", count_json(stats->used_bytes), "resident_bytes",
        count_json(stats->resident_bytes), "tensor_bytes", count_json(stats->tensor_bytes),
        "huge_bytes", count_json(stats->huge_bytes), "unplaced_bytes",
        count_json(stats->unplaced_bytes)));
}

static int look(shoal_domain *domain, json_t *sample)
{
    shoal_domain_stats stats = {.size = sizeof(stats)};
    int rc = shoal_domain_stat(domain, &stats);

    if (rc)
        return rc;
    put(sample, "version", json_string(shoal_version()));
    put(sample, "time", json_string(date_text().text));
    put(sample, "domain", text_json(shoal_domain_name(domain)));
    put(sample, "figures", stats_json(&stats));
    put(sample, "peers", json_array());
    put(sample, "objects", json_array());
    if ((rc = shoal_domain_list_peers(domain, add_peer, sample)))
        return rc;
    put(sample, "clock_seconds", json_real(clock_seconds()));
    return shoal_domain_list_objects(domain, add_object, sample);
}

int sample_take(const char *name, const json_t *before, json_t **sample)
{
    shoal_domain *domain;
    json_t *taken;
    int rc = shoal_domain_open(name, SHOAL_OPTIONS(domain, .observe = true), &domain);

    if (rc)
        return rc;
    rc = look(domain, taken = allocated(json_object()));
    shoal_domain_close(domain);
    if (rc) {
        json_decref(taken);
        return rc;
    }
    if (before)
        compare(taken, before);
    put(taken, "findings", find_causes(taken));
    *sample = taken;
    return 0;
}
