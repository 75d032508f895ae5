/*
 * Training. Nobody has counted the words beforehand: a word's frequency is its share of the text so
 * far, and negative samples are drawn from the words that this worker has lately trained on.
 */
#include <cblas.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "word2vec.h"

#define MOST_WORDS SLICE_BYTES /* in a slice */
#define BATCH 256U
#define POOL (1U << 18)
#define COMMON 1e-4F /* words that make up more of the text than this are thinned out */

struct worker {
    const struct model *model;
    const struct flags *flags;
    unsigned short random[3];
    size_t pooled;
    int64_t pool[POOL];
    int64_t keys[MOST_WORDS];
    float counts[MOST_WORDS];
    bool admitted[MOST_WORDS];
    int64_t targets[BATCH * (1 + MAX_NEGATIVES)];
    float *words, *word_gradients, *contexts, *context_gradients;
};

static size_t draw(struct worker *worker, size_t bound)
{
    return (size_t)nrand48(worker->random) % bound;
}

/* Leaves the slice's admitted words in `keys`. Only the first epoch counts towards admission. */
static size_t read_slice(struct worker *worker, struct text slice, bool first_epoch)
{
    const struct model *model = worker->model;
    size_t count = 0, kept = 0;

    for (struct word word; text_next(&slice, &word);)
        worker->keys[count++] = word.key;
    model->words_read[!first_epoch] += count;
    if (first_epoch)
        check(shoal_table_lookup(model->counts, worker->keys, count, NULL, count, worker->counts));
    check(shoal_table_contains(model->words, worker->keys, count, worker->admitted));
    for (size_t i = 0; i < count; i++) {
        if (worker->admitted[i]) {
            worker->counts[kept] = 1;
            worker->keys[kept++] = worker->keys[i];
        }
    }
    if (first_epoch)
        check(shoal_table_scatter(model->counts, SHOAL_SCATTER_ADD, worker->keys, kept,
                                  worker->counts, kept));
    return kept;
}

static size_t thin_out(struct worker *worker, size_t count)
{
    float common = COMMON * (float)worker->model->words_read[0];
    size_t kept = 0;

    check(shoal_table_lookup(worker->model->counts, worker->keys, count, NULL, count,
                             worker->counts));
    for (size_t i = 0; i < count; i++) {
        float share = common / (worker->counts[i] + 1);

        if (share < 1 && erand48(worker->random) > sqrtf(share) + share)
            continue;
        worker->pool[worker->pooled < POOL ? worker->pooled++ : draw(worker, POOL)] =
            worker->keys[i];
        worker->keys[kept++] = worker->keys[i];
    }
    return kept;
}

/* The gradients of the logistic loss, for one word and one word that is or is not near it. */
static void learn_pair(const struct worker *worker, size_t word, size_t target, bool real)
{
    size_t dim = worker->flags->dim;
    const float *u = worker->words + word * dim, *v = worker->contexts + target * dim;
    float error = 1 / (1 + expf(-cblas_sdot((int)dim, u, 1, v, 1))) - (float)real;

    cblas_saxpy((int)dim, error, v, 1, worker->word_gradients + word * dim, 1);
    cblas_saxpy((int)dim, error, u, 1, worker->context_gradients + target * dim, 1);
}

/* Each word is predicted by those around it, which share its negative samples. */
static void learn_batch(struct worker *worker, const int64_t *keys, size_t count)
{
    const struct model *model = worker->model;
    size_t dim = worker->flags->dim, group = 1 + worker->flags->negatives, targets = count * group;

    for (size_t i = 0; i < targets; i++)
        worker->targets[i] =
            i % group ? worker->pool[draw(worker, worker->pooled)] : keys[i / group];
    check(shoal_table_lookup(model->words, keys, count, NULL, count * dim, worker->words));
    check(shoal_table_lookup(model->contexts, worker->targets, targets, NULL, targets * dim,
                             worker->contexts));
    memset(worker->word_gradients, 0, count * dim * sizeof(float));
    memset(worker->context_gradients, 0, targets * dim * sizeof(float));

    for (size_t centre = 0; centre < count; centre++) {
        size_t reach = 1 + draw(worker, worker->flags->window);

        for (size_t word = centre > reach ? centre - reach : 0;
             word < count && word <= centre + reach; word++)
            for (size_t n = 0; word != centre && n < group; n++)
                if (!n || worker->targets[centre * group + n] != keys[centre])
                    learn_pair(worker, word, centre * group + n, !n);
    }
    check(shoal_table_apply(model->words, keys, count, worker->word_gradients, count * dim, 0));
    check(shoal_table_apply(model->contexts, worker->targets, targets, worker->context_gradients,
                            targets * dim, 0));
}

/* A slice is a step, so a checkpoint has all of it and its acknowledgement, or neither. */
static void learn_slice(struct worker *worker, struct text text, const shoal_lease *lease)
{
    const struct model *model = worker->model;
    uint64_t step = lease->epoch * text_slices(text) + lease->position + 1;
    uint64_t seed = (worker->flags->seed + step) * UINT64_C(0x9e3779b97f4a7c15) >> 16;
    size_t count;

    memcpy(worker->random, &seed, sizeof(worker->random));
    check(shoal_step_begin(model->domain, step, SHOAL_OPTIONS(step, .accept_torn = true),
                           SHOAL_FOREVER));
    count = thin_out(worker, read_slice(worker, text_slice(text, lease->item), !lease->epoch));
    for (size_t first = 0; first < count; first += BATCH)
        learn_batch(worker, worker->keys + first, count - first < BATCH ? count - first : BATCH);
    check(shoal_workqueue_ack(model->slices, lease));
    check(shoal_step_end(model->domain));
}

void worker_run(const struct model *model, const struct flags *flags, struct text text)
{
    struct worker *worker = allocate(1, sizeof(*worker));
    size_t floats = BATCH * flags->dim, group = 1 + flags->negatives;
    shoal_lease lease;
    int rc;

    worker->model = model;
    worker->flags = flags;
    worker->words = allocate(2 * floats * (1 + group), sizeof(float));
    worker->word_gradients = worker->words + floats;
    worker->contexts = worker->word_gradients + floats;
    worker->context_gradients = worker->contexts + floats * group;
    while (!(rc = shoal_workqueue_take(model->slices, SHOAL_FOREVER, &lease)))
        learn_slice(worker, text, &lease);
    check(rc == SHOAL_END ? 0 : rc);
    free(worker->words);
    free(worker);
}
