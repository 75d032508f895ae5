/* Turns pairs into results: rows of the table as they come, and JSON at the end. */
#pragma once

#include "bench/runner/pairing.h"

#define MAX_PAIRS 128

void report_begin(bool quick);
void report_pairs(const struct match *match, const struct pair *pairs, size_t count);
void report_failure(const struct match *match, const char *contender, const char *reason);

/* Writes the JSON, unless `json_path` is NULL. False if that or any match failed. */
bool report_end(const char *json_path);
