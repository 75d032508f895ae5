/* What the processes share. Whoever comes first creates each object. */
#include <err.h>
#include <stdlib.h>

#include "word2vec.h"

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);

    if (!memory)
        err(1, "cannot allocate memory");
    return memory;
}

void model_open(struct model *model, const char *name, const struct flags *flags, struct text text)
{
    const shoal_optimizer adagrad = {.kind = SHOAL_ADAGRAD, .learning_rate = 0.1};
    const double spread = 0.5 / (double)flags->dim;
    shoal_tensor_info view;
    shoal_domain *domain;

    check(shoal_domain_open(name, NULL, &domain));
    model->domain = domain;
    check(shoal_workqueue_open(domain, "slices",
                               SHOAL_OPTIONS(workqueue, .count = text_slices(text),
                                             .num_epochs = flags->epochs, .shuffle = true,
                                             .seed = flags->seed),
                               &model->slices));
    check(shoal_table_open(
        domain, "words",
        SHOAL_OPTIONS(table, .ndim = 1, .shape = {(int64_t)flags->dim}, .optimizer = adagrad,
                      .initializer = {.kind = SHOAL_INIT_UNIFORM,
                                      .seed = flags->seed,
                                      .low = -spread,
                                      .high = spread},
                      .admission = {.kind = SHOAL_ADMIT_EXACT, .threshold = flags->min_count}),
        &model->words));
    check(shoal_table_slot(
        model->words, "count",
        SHOAL_OPTIONS(slot, .ndim = SHOAL_SCALAR, .initializer = {.kind = SHOAL_INIT_ZEROS}),
        &model->counts));
    check(shoal_table_open(domain, "contexts",
                           SHOAL_OPTIONS(table, .ndim = 1, .shape = {(int64_t)flags->dim},
                                         .optimizer = adagrad,
                                         .initializer = {.kind = SHOAL_INIT_ZEROS}),
                           &model->contexts));
    check(shoal_variable_open(
        domain, "words_read",
        SHOAL_OPTIONS(variable, .dtype = SHOAL_UINT64, .ndim = 1, .shape = {2}), &model->tally));
    check(shoal_variable_view(model->tally, &view));
    model->words_read = view.data;
}

void model_close(struct model *model)
{
    shoal_variable_close(model->tally);
    shoal_table_close(model->contexts);
    shoal_table_close(model->counts);
    shoal_table_close(model->words);
    shoal_workqueue_close(model->slices);
    shoal_domain_close(model->domain);
}
