#include "cli/bench/chart.h"

#include <math.h>
#include <string.h>

#include "cli/bench/link.h"

#define WIDTH 520
#define HEIGHT 280
#define LEFT 66
#define RIGHT (WIDTH - 28)
#define TOP 10
#define BOTTOM (HEIGHT - 28)
#define LABEL_WIDTH 44

#define MAP_SIDE 900
#define MAP_MARGIN 34
#define MAX_CELL 64
#define LABELLED_CELL 34 /* the least that has room for its figure */

struct text html_time_text(double nanoseconds)
{
    struct text plain = time_text(nanoseconds), text;
    const char *micro = strstr(plain.chars, "us");

    if (!micro)
        return plain;
    snprintf(text.chars, sizeof(text), "%.*s\u00b5s", (int)(micro - plain.chars), plain.chars);
    return text;
}

/* "1.00 ms" is "1 ms" on an axis. */
static struct text without_zeros(struct text text)
{
    char *point = strchr(text.chars, '.'),
         *after = point ? point + 1 + strspn(point + 1, "0") : NULL;

    if (after && *after == ' ')
        memmove(point, after, strlen(after) + 1);
    return text;
}

void chart_add(struct chart *chart, enum transport_id id, double x, double y)
{
    struct line *line = &chart->lines[id];

    if (y > 0) {
        line->x[line->count] = x;
        line->y[line->count++] = y;
    }
}

/* Whole powers of ten. */
struct range {
    int low, high;
};

static struct range range_of(const struct chart *chart)
{
    double low = INFINITY, high = 0;

    for (const struct line *line = chart->lines; line < chart->lines + TRANSPORTS; line++) {
        for (size_t i = 0; i < line->count; i++) {
            low = fmin(low, line->y[i]);
            high = fmax(high, line->y[i]);
        }
    }
    return high ? (struct range){(int)floor(log10(low)), (int)floor(log10(high)) + 1}
                : (struct range){0, 0};
}

static double x_of(const struct chart *chart, double x)
{
    double first = chart->ticks[0].x, last = chart->ticks[chart->tick_count - 1].x;

    return LEFT + (RIGHT - LEFT) * (last > first ? (x - first) / (last - first) : 0.5);
}

static double y_of(struct range range, double y)
{
    return BOTTOM - (BOTTOM - TOP) * (log10(y) - range.low) / (range.high - range.low);
}

static void print_axes(FILE *out, const struct chart *chart, struct range range)
{
    double labelled = -INFINITY;

    for (int power = range.low; power <= range.high; power++) {
        double value = pow(10, power), y = y_of(range, value);

        fprintf(out, "<path class='grid' d='M%d %.1fH%d'/>", LEFT, y, RIGHT);
        fprintf(out, "<text x='%d' y='%.1f' text-anchor='end'>%s</text>\n", LEFT - 8, y + 4,
                without_zeros(chart->y_text(value)).chars);
    }
    for (const struct tick *tick = chart->ticks; tick < chart->ticks + chart->tick_count; tick++) {
        double x = x_of(chart, tick->x);

        fprintf(out, "<path class='grid' d='M%.1f %dV%d'/>", x, TOP, BOTTOM + 4);
        if (x - labelled >= LABEL_WIDTH) {
            fprintf(out, "<text x='%.1f' y='%d' text-anchor='middle'>%s</text>\n", x, BOTTOM + 20,
                    tick->label.chars);
            labelled = x;
        }
    }
}

static void print_line(FILE *out, const struct chart *chart, struct range range,
                       enum transport_id id)
{
    const struct line *line = &chart->lines[id];
    const char *name = transports[id].name;

    fprintf(out, "<g class='%s'><polyline points='", name);
    for (size_t i = 0; i < line->count; i++)
        fprintf(out, "%.1f,%.1f ", x_of(chart, line->x[i]), y_of(range, line->y[i]));
    fprintf(out, "'><title>%s</title></polyline>", name);
    for (size_t i = chart->dots ? 0 : line->count - 1; i < line->count; i++)
        fprintf(out, "<circle cx='%.1f' cy='%.1f' r='3'><title>%s: %s</title></circle>",
                x_of(chart, line->x[i]), y_of(range, line->y[i]), name,
                chart->y_text(line->y[i]).chars);
    fputs("</g>\n", out);
}

void chart_print(FILE *out, const struct chart *chart)
{
    struct range range = range_of(chart);

    if (range.low == range.high)
        return;
    fprintf(out, "<figure><figcaption>%s</figcaption>\n", chart->title.chars);
    fprintf(out, "<svg viewBox='0 0 %d %d' role='img' aria-label='%s'>\n", WIDTH, HEIGHT,
            chart->title.chars);
    print_axes(out, chart, range);
    for (int id = TRANSPORTS - 1; id >= 0; id--)
        if (chart->lines[id].count)
            print_line(out, chart, range, id);
    fputs("</svg></figure>\n", out);
}

static void print_cpu_labels(FILE *out, const int *cpus, size_t count, double cell)
{
    for (size_t i = 0; i < count; i += (size_t)ceil(LABELLED_CELL / cell)) {
        double middle = MAP_MARGIN + ((double)i + 0.5) * cell;

        fprintf(out, "<text x='%.1f' y='%d'>%d</text><text x='%d' y='%.1f'>%d</text>\n", middle,
                MAP_MARGIN - 10, cpus[i], MAP_MARGIN / 2, middle + 4, cpus[i]);
    }
}

void heat_map_print(FILE *out, const int *cpus, size_t count, const double *times)
{
    double cell = fmin(MAX_CELL, MAP_SIDE / (double)count),
           side = MAP_MARGIN + cell * (double)count;
    double low = INFINITY, high = 0;

    for (size_t i = 0; i < count * count; i++) {
        low = fmin(low, times[i]);
        high = fmax(high, times[i]);
    }
    fprintf(out, "<figure><figcaption>From %s (light) to %s (dark)</figcaption>\n",
            html_time_text(low).chars, html_time_text(high).chars);
    fprintf(out, "<svg viewBox='0 0 %.0f %.0f' style='max-width:%.0fpx' text-anchor='middle'>\n",
            side, side, side);
    print_cpu_labels(out, cpus, count, cell);
    for (size_t i = 0; i < count * count; i++) {
        size_t from = i / count, to = i % count;
        double x = MAP_MARGIN + cell * (double)to, y = MAP_MARGIN + cell * (double)from;
        double heat = high > low ? log(times[i] / low) / log(high / low) : 0;

        if (isnan(times[i]))
            continue;
        fprintf(out,
                "<rect x='%.1f' y='%.1f' width='%.1f' height='%.1f' fill='hsl(217,75%%,%.0f%%)'>"
                "<title>%d and %d: %.0f ns</title></rect>\n",
                x, y, cell * 0.96, cell * 0.96, 90 - 62 * heat, cpus[from], cpus[to], times[i]);
        if (cell >= LABELLED_CELL)
            fprintf(out, "<text x='%.1f' y='%.1f' style='fill:%s'>%.0f</text>\n", x + cell * 0.48,
                    y + cell * 0.48 + 4, heat > 0.5 ? "#fff" : "#111", times[i]);
    }
    fputs("</svg></figure>\n", out);
}
