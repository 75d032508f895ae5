/* The result: the table's vectors, with their words found again in the text. */
#include <cblas.h>
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "word2vec.h"

#define NEIGHBOURS 8

struct entry {
    int64_t key;
    float count, norm;
    const float *vector;
    char *word;
};

struct vocabulary {
    struct entry *entries;
    size_t count;
    int dim;
};

static int by_key(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return (a->key > b->key) - (a->key < b->key);
}

static int commonest_first(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;

    return a->count != b->count ? (a->count < b->count ? 1 : -1) : strcmp(a->word, b->word);
}

static struct entry *find(const struct vocabulary *vocabulary, int64_t key)
{
    return bsearch(&(struct entry){.key = key}, vocabulary->entries, vocabulary->count,
                   sizeof(struct entry), by_key);
}

static void spell(const struct vocabulary *vocabulary, struct text text)
{
    size_t unnamed = vocabulary->count;
    struct entry *entry;
    struct word word;

    for (uint64_t number = 0; unnamed && number < text_slices(text); number++)
        for (struct text slice = text_slice(text, number); text_next(&slice, &word);)
            if ((entry = find(vocabulary, word.key)) && !entry->word) {
                entry->word =
                    strcpy(allocate(strlen(word.letters) + 1, 1), word.letters); // NOLINT(*.strcpy)
                unnamed--;
            }
    if (unnamed)
        errx(1, "%zu of the table's words are not in the text", unnamed);
}

static void print_neighbours(const struct vocabulary *vocabulary, const struct word *word)
{
    const struct entry *from = find(vocabulary, word->key);
    struct {
        const char *word;
        float cosine;
    } best[NEIGHBOURS + 1];
    size_t found = 0;

    for (size_t i = 0; from && i < vocabulary->count; i++) {
        const struct entry *to = &vocabulary->entries[i];
        float cosine =
            cblas_sdot(vocabulary->dim, from->vector, 1, to->vector, 1) / (from->norm * to->norm);
        size_t place = found;

        if (to == from)
            continue;
        for (; place && best[place - 1].cosine < cosine; place--)
            best[place] = best[place - 1];
        best[place].word = to->word;
        best[place].cosine = cosine;
        found += found < NEIGHBOURS;
    }
    printf("%s:%s", word->letters, from ? "" : " (too rare to have a vector)");
    for (size_t i = 0; i < found; i++)
        printf(" %s", best[i].word);
    putchar('\n');
}

static void write_file(const struct vocabulary *vocabulary, const char *path)
{
    FILE *file = file_open(path, "w");

    qsort(vocabulary->entries, vocabulary->count, sizeof(struct entry), commonest_first);
    fprintf(file, "%zu %d\n", vocabulary->count, vocabulary->dim);
    for (size_t i = 0; i < vocabulary->count; i++) {
        fputs(vocabulary->entries[i].word, file);
        for (int column = 0; column < vocabulary->dim; column++)
            fprintf(file, " %.6f", vocabulary->entries[i].vector[column]);
        fputc('\n', file);
    }
    file_close(file, path);
}

void vectors_report(const struct model *model, const struct flags *flags, struct text text)
{
    shoal_table_info info = {.size = sizeof(info)};
    struct vocabulary vocabulary = {.dim = (int)flags->dim};
    struct text near = {flags->near, strlen(flags->near)};
    float *vectors, *counts;
    uint64_t cursor = 0;
    int64_t *keys;

    check(shoal_table_describe(model->words, &info));
    printf("vocabulary=%zu left_out=%zu\n", (size_t)info.keys, (size_t)info.waiting_keys);
    if (!info.keys)
        errx(1, "no word comes %zu times in '%s'; lower --min-count", (size_t)flags->min_count,
             flags->text);
    keys = allocate(info.keys, sizeof(*keys));
    counts = allocate(info.keys, sizeof(*counts));
    vectors = allocate(info.keys, flags->dim * sizeof(*vectors));
    vocabulary.entries = allocate(info.keys, sizeof(struct entry));
    check(shoal_table_snapshot(model->words, &cursor, info.keys, keys, vectors, &vocabulary.count));
    check(
        shoal_table_lookup(model->counts, keys, vocabulary.count, NULL, vocabulary.count, counts));
    for (size_t i = 0; i < vocabulary.count; i++) {
        const float *vector = vectors + i * flags->dim;

        vocabulary.entries[i] = (struct entry){
            keys[i], counts[i], cblas_snrm2(vocabulary.dim, vector, 1), vector, NULL};
    }
    qsort(vocabulary.entries, vocabulary.count, sizeof(struct entry), by_key);
    spell(&vocabulary, text);

    for (struct word word; text_next(&near, &word);)
        print_neighbours(&vocabulary, &word);
    if (flags->output)
        write_file(&vocabulary, flags->output);
    for (size_t i = 0; i < vocabulary.count; i++)
        free(vocabulary.entries[i].word);
    free(vocabulary.entries);
    free(vectors);
    free(counts);
    free(keys);
}
