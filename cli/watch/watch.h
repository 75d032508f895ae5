/*
 * What `shoal stat` and `shoal top` share. A sample is the tree that --json prints, and the other
 * outputs are made from it. A figure's key ends with its unit: _total, _bytes, _seconds or _pid.
 */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#include "cli/json.h"

#define LONGEST_INTERVAL 3600 /* seconds */

/* sample.c */

/* The operand, or else $SHOAL_DOMAIN, or else the only live domain. With none, exits `failure`. */
char *choose_domain(int argc, char **argv, int first, int failure);

/*
 * Has the domain open only meanwhile. Rates are since `before`, which may be NULL.
 * Returns a shoal_status.
 */
int sample_take(const char *name, const json_t *before, json_t **sample);

/* NULL if it is not listed. */
json_t *sample_peer(const json_t *sample, json_int_t peer);

double clock_seconds(void);
bool has_suffix(const char *key, const char *suffix);

/* findings.c: sentences on whom the job waits for, and on what is amiss. */
json_t *find_causes(const json_t *sample);

/* These append to `out`. */
void write_peer(FILE *out, const json_t *peer);
void write_wait(FILE *out, const json_t *sample, const json_t *wait);

/* screen.c: `columns` is 0 for lines of any length. */
void print_screen(FILE *out, const json_t *sample, int columns);

/* prometheus.c */
void print_prometheus(const json_t *sample);
