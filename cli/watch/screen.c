/* A sample as a person reads it: the causes first, then the peers, their waits and the objects. */
#include <stdlib.h>
#include <string.h>

#include "cli/common.h"
#include "cli/watch/watch.h"

#define TOP_HOLDERS 3
#define MOST_PARTS 4
#define NAME_COLUMNS 16

/* Each line is gathered first, so that all of it goes through printable(). */
struct screen {
    const json_t *sample;
    FILE *out;
    struct sentence line;
    size_t columns;
};

static FILE *line_begin(struct screen *screen)
{
    return sentence_begin(&screen->line);
}

/* Where to break a line: after a comma if that wastes little, or else at a space. 0: nowhere. */
static size_t find_break(const char *text, size_t from, size_t room)
{
    size_t space = 0;

    for (size_t at = room; at > from; at--) {
        if (text[at] == ' ' && text[at - 1] == ',' && room - at < 24)
            return at;
        if (text[at] == ' ' && !space)
            space = at;
    }
    return space || !strchr(text + room, ' ') ? space : room + strcspn(text + room, " ");
}

/* What does not fit goes on under column `indent`. */
static void line_end(struct screen *screen, size_t indent)
{
    size_t room = screen->columns, from = indent, at;
    json_t *line = sentence_end(&screen->line);
    char *shown = printable(json_string_value(line)), *rest = shown;

    while (screen->columns > indent && strlen(rest) > room && (at = find_break(rest, from, room))) {
        fprintf(screen->out, "%.*s\n%*s", (int)at, rest, (int)indent, "");
        rest += at + 1;
        room = screen->columns - indent;
        from = 0;
    }
    for (at = strlen(rest); at && rest[at - 1] == ' ';)
        at--;
    fprintf(screen->out, "%.*s\n", (int)at, rest);
    free(shown);
    json_decref(line);
}

static struct short_text size_at(const json_t *row, const char *key)
{
    return bytes_text((uint64_t)number_at(row, key));
}

static json_int_t bytes_of(const json_t *holder)
{
    return number_at(holder, "held_bytes") + number_at(holder, "bytes");
}

static void rank_holders(const json_t *rows, const json_t *top[TOP_HOLDERS])
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);

        for (int place = 0; place < TOP_HOLDERS; place++) {
            const json_t *other = top[place];

            if (bytes_of(row) > bytes_of(other)) {
                top[place] = row;
                row = other;
            }
        }
    }
}

static void print_summary(struct screen *screen)
{
    const json_t *figures = json_object_get(screen->sample, "figures"), *top[TOP_HOLDERS] = {0};
    json_t *finding;
    FILE *line;
    size_t i;

    fprintf(line_begin(screen), "%s: peers %lld, recoveries %lld, memory %s of %s, resident %s",
            text_at(screen->sample, "domain"), number_at(figures, "peers"),
            number_at(figures, "recoveries_total"), size_at(figures, "used_bytes").text,
            size_at(figures, "capacity_bytes").text, size_at(figures, "resident_bytes").text);
    line_end(screen, 2);
    rank_holders(json_object_get(screen->sample, "peers"), top);
    rank_holders(json_object_get(screen->sample, "objects"), top);
    if (top[0]) {
        fputs("most memory:", line = line_begin(screen));
        for (int place = 0; place < TOP_HOLDERS && top[place]; place++) {
            fprintf(line, "%s %s ", place ? "," : "",
                    bytes_text((uint64_t)bytes_of(top[place])).text);
            if (text_at(top[place], "kind"))
                fprintf(line, "%s '%s'", text_at(top[place], "kind"), text_at(top[place], "name"));
            else
                write_peer(line, top[place]);
        }
        line_end(screen, 2);
    }
    json_array_foreach(json_object_get(screen->sample, "findings"), i, finding) {
        fputs(i ? "" : "\n", screen->out);
        fprintf(line_begin(screen), "! %s.", json_string_value(finding));
        line_end(screen, 2);
    }
}

static void write_cell(FILE *line, const json_t *row, const char *key, int width, double scale)
{
    if (json_object_get(row, key))
        fprintf(line, " %*.0f", width, real_at(row, key) * scale);
    else
        fprintf(line, " %*s", width, "-");
}

static void print_peers(struct screen *screen)
{
    json_t *peer;
    size_t i;

    fputs("\n    PID COMMAND         STATE    NODE CPU%     HELD ALLOCATED     STEP\n",
          screen->out);
    json_array_foreach(json_object_get(screen->sample, "peers"), i, peer) {
        FILE *line = line_begin(screen);

        fprintf(line, "%7lld %-15s %-8s", number_at(peer, "pid"), text_at(peer, "command"),
                text_at(peer, "state"));
        write_cell(line, peer, "node", 4, 1);
        write_cell(line, peer, "cpu_share", 4, 100);
        fprintf(line, " %8s %9s", size_at(peer, "held_bytes").text,
                size_at(peer, "allocated_bytes").text);
        write_cell(line, peer, "step", 8, 1);
        line_end(screen, screen->columns);
    }
}

static void print_waits(struct screen *screen)
{
    const char *heading = "\n    PID  WAITED FOR\n";
    json_t *peer, *wait;
    size_t i, j;

    json_array_foreach(json_object_get(screen->sample, "peers"), i, peer) {
        json_array_foreach(json_object_get(peer, "waits"), j, wait) {
            fputs(heading, screen->out);
            heading = "";
            fprintf(line_begin(screen), "%7lld %7s ", number_at(peer, "pid"),
                    duration_text(real_at(wait, "seconds")).text);
            write_wait(screen->line.out, screen->sample, wait);
            line_end(screen, 16);
        }
    }
}

static void write_rate(FILE *line, double rate)
{
    if (rate >= 1e4)
        fprintf(line, " (%.1f%c/s)", rate / (rate >= 1e6 ? 1e6 : 1e3), rate >= 1e6 ? 'M' : 'k');
    else
        fprintf(line, " (%.*f/s)", rate > 0 && rate < 10, rate);
}

static void write_figure(FILE *line, const json_t *row, const char *key)
{
    const json_t *figures = json_object_get(row, "figures"), *rates = json_object_get(row, "rates");
    bool bytes = has_suffix(key, "_bytes"), seconds = has_suffix(key, "_seconds");
    bool has_unit = bytes || seconds || has_suffix(key, "_total");

    for (const char *at = key; *at && !(has_unit && at == strrchr(key, '_')); at++)
        fputc(*at == '_' ? ' ' : *at, line);
    if (text_at(figures, key))
        fprintf(line, " %s", text_at(figures, key));
    else if (bytes || seconds)
        fprintf(line, " %s",
                (bytes ? size_at(figures, key) : duration_text(real_at(figures, key))).text);
    else
        fprintf(line, " %lld", number_at(figures, key));
    if (!strcmp(key, "depth"))
        fprintf(line, "/%lld", number_at(figures, "capacity"));
    if (json_object_get(rates, key))
        write_rate(line, real_at(rates, key));
}

/* After the first, figures that are 0 are left out. */
static void write_figures(FILE *line, const json_t *row)
{
    json_t *figures = json_object_get(row, "figures"), *value;
    double done = real_at(figures, "acknowledged_total"), left = real_at(figures, "remaining");
    const char *comma = "", *key;

    if (json_object_get(figures, "remaining") && done + left > 0)
        fprintf(line, "%d%% done, ", (int)(100 * done / (done + left)));
    if (real_at(figures, "left_seconds") > 0)
        fprintf(line, "%s left, ", duration_text(real_at(figures, "left_seconds")).text);
    json_object_foreach(figures, key, value) {
        if (*comma && ((json_is_number(value) && !(json_number_value(value) > 0)) ||
                       !strcmp(key, "capacity") || !strcmp(key, "left_seconds")))
            continue;
        fputs(comma, line);
        write_figure(line, row, key);
        comma = ", ";
    }
}

static void print_row(struct screen *screen, const json_t *row)
{
    const char *part = text_at(row, "part");
    FILE *line = line_begin(screen);
    char brief[40];

    if (part && !strncmp(part, "hex:", 4) && strspn(part + 4, "0123456789abcdef") > 32) {
        snprintf(brief, sizeof(brief), "%.36s...", part);
        part = brief;
    }
    fprintf(line, "%s%-*s %7s %-*s ", part ? "  " : "", part ? 9 : 11, text_at(row, "kind"),
            number_at(row, "bytes") ? size_at(row, "bytes").text : "", NAME_COLUMNS,
            part ? part : text_at(row, "name"));
    write_figures(line, row);
    line_end(screen, 21 + NAME_COLUMNS);
}

/* Whether a part is one that work piles up at or waits for. */
static bool stands_out(const json_t *part)
{
    const json_t *figures = json_object_get(part, "figures");

    return number_at(figures, "depth") || number_at(figures, "load") ||
           number_at(figures, "behind") || number_at(figures, "missing");
}

static void print_parts(struct screen *screen, const json_t *parts)
{
    size_t count = json_array_size(parts), outstanding = 0, spare, shown = 0;

    for (size_t i = 0; i < count; i++)
        outstanding += stands_out(json_array_get(parts, i));
    spare = outstanding < MOST_PARTS ? MOST_PARTS - outstanding : 0;
    for (size_t i = 0; i < count && shown < MOST_PARTS; i++) {
        if (!stands_out(json_array_get(parts, i))) {
            if (!spare)
                continue;
            spare--;
        }
        print_row(screen, json_array_get(parts, i));
        shown++;
    }
    if (shown < count)
        fprintf(screen->out, "  and %zu more, which --json lists\n", count - shown);
}

/* What moves comes first, and a model's many variables last. */
static void print_objects(struct screen *screen)
{
    const json_t *objects = json_object_get(screen->sample, "objects");
    json_t *object;
    size_t i;

    if (json_array_size(objects))
        fprintf(screen->out, "\nKIND         MEMORY %-*s FIGURES\n", NAME_COLUMNS, "NAME");
    for (int turn = 0; turn < 3; turn++) {
        json_array_foreach(objects, i, object) {
            bool is_variable = !strcmp(text_at(object, "kind"), "variable");

            if (turn != (is_variable ? 2 : *text_at(object, "name") != 0))
                continue;
            print_row(screen, object);
            print_parts(screen, json_object_get(object, "parts"));
        }
    }
}

void print_screen(FILE *out, const json_t *sample, int columns)
{
    struct screen screen = {.sample = sample, .out = out, .columns = (size_t)columns};

    print_summary(&screen);
    print_peers(&screen);
    print_waits(&screen);
    print_objects(&screen);
}
