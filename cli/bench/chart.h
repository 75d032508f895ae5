/* The report's drawings, in SVG. Their colours and fonts are in its style sheet. */
#pragma once

#include "cli/bench/text.h"

/* A line for each transport that has points. The vertical scale is logarithmic. */
struct chart {
    struct text title;
    struct text (*y_text)(double value);
    struct tick {
        double x;
        struct text label;
    } ticks[MAX_SIZES]; /* ascending; they span the chart */
    size_t tick_count;
    struct line {
        double x[CURVE_POINTS], y[CURVE_POINTS];
        size_t count;
    } lines[TRANSPORTS];
    bool dots;
};

/* Leaves out a point that has no place on the scale. */
void chart_add(struct chart *chart, enum transport_id id, double x, double y);
void chart_print(FILE *out, const struct chart *chart);

void heat_map_print(FILE *out, const int *cpus, size_t count, const double *times);

/* time_text(), with a Greek mu. */
struct text html_time_text(double nanoseconds);
