/* Optimizers on dense variables. */
#include "ipc/numeric/prefetch.h"
#include "ipc/store/dense/body.h"
#include "ipc/store/distinct.h"

/* Stretches of equal width, which are fetched as they are added and updated together. */
struct batch {
    const shoal_variable *variable;
    struct update update;
    uint32_t slots;
    bool by_rows;
    size_t count, width;
    struct update_row rows[32];
};

static void flush(struct batch *batch)
{
    update_rows(&batch->update, batch->rows, batch->count, batch->width);
    batch->count = 0;
}

static void *fetched(void *start, size_t bytes)
{
    prefetch_row(start, prefetch_reach(bytes));
    return start;
}

static void add_run(struct batch *batch, struct run run, const float *gradient)
{
    const struct plane *planes = batch->variable->planes;
    struct update_row *row;

    if (batch->count == ARRAY_SIZE(batch->rows) || batch->width != run.count)
        flush(batch);
    batch->width = run.count;
    row = &batch->rows[batch->count++];
    row->weights = fetched(run_data(&planes[0], run), run.count * planes[0].layout.size);
    row->gradient = gradient;
    for (uint32_t i = 1; i <= batch->slots; i++) {
        struct run in_slot = run;

        if (planes[i].layout.width != planes[0].layout.width)
            in_slot = (struct run){run.shard, run.offset / planes[0].layout.width, 1};
        row->slots[i - 1] = fetched(run_data(&planes[i], in_slot), in_slot.count * sizeof(float));
    }
}

static void add_range(struct batch *batch, uint64_t first, uint64_t count, const float *gradient)
{
    const struct layout *layout = &batch->variable->planes[0].layout;
    struct run run;

    for (uint64_t done = 0; done < count; done += run.count) {
        run = layout_run(layout, first + done, batch->by_rows ? layout->width : count - done);
        add_run(batch, run, gradient + done);
    }
}

static void add_row(struct batch *batch, int64_t id, const float *gradient)
{
    const uint64_t width = batch->variable->planes[0].layout.width;

    add_range(batch, (uint64_t)id * width, width, gradient);
}

static void start(struct batch *batch, const shoal_variable *variable, uint64_t step)
{
    struct optimizer_state *optimizer = &body_of(variable)->optimizer;

    batch->variable = variable;
    batch->update = update_begin(optimizer, step, variable->planes[0].layout.dtype);
    batch->slots = variable->plane_count - 1;
    batch->by_rows = optimizer_needs_rows(optimizer->resolved.kind);
    batch->count = batch->width = 0;
}

static int enter_optimized(const shoal_variable *variable, const char *call)
{
    int rc = enter_whole(variable, call);

    if (!rc && !body_of(variable)->optimizer.resolved.kind)
        return fail(SHOAL_ERR_INVALID,
                    "variable '%s' has no optimizer; give it one when it is created",
                    variable->object.name);
    return rc;
}

int shoal_variable_apply(shoal_variable *variable, const float *gradient, uint64_t elements,
                         uint64_t step)
{
    const struct layout *layout;
    struct writing writing;
    struct batch batch;
    int rc = enter_optimized(variable, __func__);

    if (rc)
        return rc;
    layout = &variable->planes[0].layout;
    if (elements != layout->elements)
        return fail(SHOAL_ERR_SHAPE,
                    "variable '%s' has shape [%s], which is %" PRIu64
                    " elements, but the gradient has %" PRIu64,
                    variable->object.name, shape_text(layout->ndim, layout->shape).text,
                    layout->elements, elements);
    if (elements && !gradient)
        return fail_null("gradient");
    if ((rc = writing_begin(variable, false, &writing)))
        return rc;
    start(&batch, variable, step);
    add_range(&batch, 0, elements, gradient);
    flush(&batch);
    writing_end(&writing);
    return 0;
}

int shoal_variable_apply_rows(shoal_variable *variable, const int64_t *ids, size_t count,
                              const float *gradients, uint64_t step)
{
    struct distinct *distinct;
    struct writing writing;
    struct batch batch;
    int rc;

    if ((rc = enter_optimized(variable, __func__)) ||
        (rc = rows_check(variable, ids, count, gradients)) ||
        (rc = distinct_begin(&variable->room, count, variable->planes[0].layout.width, &distinct)))
        return rc;
    for (size_t i = 0; i < count; i++)
        distinct_add(distinct, ids[i], gradients + i * distinct->width, 1);
    if (!(rc = writing_begin(variable, false, &writing))) {
        start(&batch, variable, step);
        for (size_t i = 0; i < distinct->count; i++)
            add_row(&batch, distinct->keys[i], distinct->rows[i]);
        flush(&batch);
        writing_end(&writing);
    }
    distinct_end(&variable->room, distinct);
    return rc;
}

int shoal_variable_scatter_add(shoal_variable *variable, const int64_t *ids, size_t count,
                               const float *rows)
{
    struct batch batch = {.variable = variable};
    const struct layout *layout;
    struct writing writing;
    int rc = rows_check(variable, ids, count, rows);

    if (rc)
        return rc;
    layout = &variable->planes[0].layout;
    if (!is_row_dtype(layout->dtype))
        return fail(SHOAL_ERR_DTYPE,
                    "variable '%s' is %s, but adding rows needs float32, float16 or bfloat16",
                    variable->object.name, shoal_dtype_name(layout->dtype));
    if ((rc = writing_begin(variable, false, &writing)))
        return rc;
    batch.update = (struct update){.formula = FORMULA_SGD, .dtype = layout->dtype, .rate = -1};
    for (size_t i = 0; i < count; i++)
        add_row(&batch, ids[i], rows + i * layout->width);
    flush(&batch);
    writing_end(&writing);
    return 0;
}

static int set_rate(const shoal_variable *variable, double learning_rate)
{
    int rc = optimizer_set_rate(&body_of(variable)->optimizer, learning_rate);

    return rc ? fail_within(rc, "variable '%s'", variable->object.name) : 0;
}

int shoal_variable_set_learning_rate(shoal_variable *variable, double learning_rate)
{
    struct gate_pass pass;
    int rc;

    if ((rc = enter_optimized(variable, __func__)) || (rc = gate_enter(&variable->object, &pass)))
        return rc;
    rc = set_rate(variable, learning_rate);
    gate_leave(&pass);
    return rc;
}

int variable_set_progress(const shoal_variable *variable, double learning_rate, uint64_t updates)
{
    int rc = set_rate(variable, learning_rate);

    if (!rc)
        store_relaxed(&body_of(variable)->optimizer.updates, updates);
    return rc;
}
