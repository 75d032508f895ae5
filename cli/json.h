/* Jansson, as the subcommands use it. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/*
 * Any bytes as a string. Those that are not UTF-8, or have a NUL or "\x" in them, are given with
 * \xNN for the backslash and all that is not plain ASCII. So two names never become one.
 */
json_t *bytes_json(const void *bytes, size_t size);
json_t *text_json(const char *text);

/* These take over the reference to `value`. */
void put(json_t *object, const char *key, json_t *value);
void push(json_t *array, json_t *value);

/* NULL, or 0, if there is no such member. */
const char *text_at(const json_t *object, const char *key);
json_int_t number_at(const json_t *object, const char *key);
double real_at(const json_t *object, const char *key);

/* A string that is written bit by bit, of UTF-8 only. */
struct sentence {
    FILE *out;
    char *text;
    size_t size;
};

FILE *sentence_begin(struct sentence *sentence);
json_t *sentence_end(struct sentence *sentence);

void print_json(const json_t *value);
