/* shoal-word2vec: skip-gram with negative sampling, on tables that are keyed by each word's hash.
 */
#pragma once

#include <shoal/shoal.h>
#include <stdatomic.h>
#include <stdio.h>

#include "program.h"

#define MAX_WORD 100 /* bytes; a longer run of letters is passed over */
#define MAX_NEGATIVES 30
#define SLICE_BYTES (64U << 10)

struct flags {
    const char *text, *output, *checkpoint, *near;
    uint64_t workers, epochs, dim, window, negatives, min_count, seed;
    double save_every;
};

struct text {
    const char *bytes;
    size_t size;
};

struct word {
    int64_t key;
    char letters[MAX_WORD + 1];
};

/* Reads a whole file of UTF-8, which may be gzipped. */
struct text text_load(const char *path);

/* The words that begin in one slice. */
struct text text_slice(struct text text, uint64_t slice);

static inline uint64_t text_slices(struct text text)
{
    return (text.size + SLICE_BYTES - 1) / SLICE_BYTES;
}

/* Takes the next run of letters and digits off the text, in lower case. False if there is none. */
bool text_next(struct text *text, struct word *word);

/* One process's handles on what the job shares. */
struct model {
    shoal_domain *domain;
    shoal_workqueue *slices;
    shoal_table *words;    /* the vectors; it admits a word at its min_count-th use */
    shoal_table *counts;   /* a slot of that: uses in the first epoch, from its admission on */
    shoal_table *contexts; /* what the vectors are trained to predict */
    shoal_variable *tally;
    _Atomic uint64_t *words_read; /* its view: in the first epoch, and in the rest */
};

/* With no name it makes a new domain. */
void model_open(struct model *model, const char *name, const struct flags *flags, struct text text);
void model_close(struct model *model);

/* calloc() that exits if it fails. */
void *allocate(size_t count, size_t size);

/* Trains on slices until none is left. */
void worker_run(const struct model *model, const struct flags *flags, struct text text);

/* Prints the neighbours of the words in --near, and writes --output. */
void vectors_report(const struct model *model, const struct flags *flags, struct text text);
