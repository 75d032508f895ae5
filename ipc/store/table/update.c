/*
 * Writing rows: scatters and optimizer updates.
 *
 * In a table that is not atomic, rows that exist are found with no lock and changed in place, from
 * a seat among the writers. A death leaves a row partly changed. In an atomic one each is staged
 * and committed under its partition's lock. A key that is added gets its change before it appears.
 */
#include <stdlib.h>
#include <string.h>

#include "ipc/store/table/probe.h"
#include "ipc/store/table/table.h"

#define QUEUE 16

/* One call. `keys`, `operands` and `deferred` are those of the block in hand. */
struct write {
    uint8_t *data;
    struct table_body *body;
    const struct format *format;
    uint32_t values[PROBE_CELLS], value_count;
    const struct update *update; /* or else it is a scatter */
    shoal_scatter operation;
    uint64_t step;
    uint8_t mark;

    const int64_t *keys;
    const float *const *operands; /* NULL if they lie end to end from `first_operand` */
    const float *first_operand;
    size_t deferred_count, queued;
    uint64_t deferred_partitions; /* a bit for each, modulo 64 */
    uint16_t deferred[TABLE_BLOCK];
    struct update_row queue[QUEUE];
};

static void combine(shoal_scatter operation, float *restrict row, const float *restrict operand,
                    uint32_t width)
{
    if (operation == SHOAL_SCATTER_ADD || operation == SHOAL_SCATTER_SUBTRACT)
        row_kernels->add_scaled(row, operation == SHOAL_SCATTER_ADD ? 1 : -1, operand,
                                SHOAL_FLOAT32, width);
    else
        for (uint32_t i = 0; i < width; i++)
            row[i] =
                operation == SHOAL_SCATTER_MULTIPLY ? row[i] * operand[i] : row[i] / operand[i];
}

static void scatter_row(const struct write *write, void *cell, const float *operand)
{
    const struct format *format = write->format;
    float wide[256];

    if (write->operation == SHOAL_SCATTER_SET) {
        row_kernels->narrow(cell, format->dtype, operand, format->width);
    } else if (format->dtype == SHOAL_FLOAT32) {
        combine(write->operation, cell, operand, format->width);
    } else {
        for (uint32_t first = 0; first < format->width; first += ARRAY_SIZE(wide)) {
            uint32_t count = (uint32_t)min_u64(format->width - first, ARRAY_SIZE(wide));
            uint16_t *halves = (uint16_t *)cell + first;

            row_kernels->widen(wide, halves, format->dtype, count);
            combine(write->operation, wide, operand + first, count);
            row_kernels->narrow(halves, format->dtype, wide, count);
        }
    }
}

static void flush(struct write *write)
{
    if (write->update)
        update_rows(write->update, write->queue, write->queued, write->format->width);
    else
        for (size_t n = 0; n < write->queued; n++)
            scatter_row(write, write->queue[n].weights, write->queue[n].gradient);
    write->queued = 0;
}

HOT_INLINE void enqueue(struct write *write, void *const *cells, size_t i)
{
    struct update_row *row = &write->queue[write->queued++];

    row->weights = cells[0]; // NOLINT(*.Assign): every write has at least one value
    for (uint32_t n = 1; n < write->value_count; n++)
        row->slots[n - 1] = cells[n];
    row->gradient =
        write->operands ? write->operands[i] : write->first_operand + i * write->format->width;
}

HOT_INLINE void visit(const struct probe *probe, size_t i, void *context)
{
    struct write *write = context;
    struct table_body *body = write->body;

    /* A scatter may repeat a key that was absent a moment ago, and must not overtake itself. */
    if (unlikely(!probe->found.row || body->atomic ||
                 write->deferred_partitions >> partition_of(body, probe->hash) % 64 & 1)) {
        if (write->update && !probe->found.row &&
            admission_judge(&body->admission, cells_of(body), write->keys[i], 0) == REFUSED)
            return;
        write->deferred[write->deferred_count++] = (uint16_t)i;
        write->deferred_partitions |= (uint64_t)!write->update
                                      << partition_of(body, probe->hash) % 64;
        return;
    }
    if (write->mark)
        keyset_mark(write->data, probe->keys, probe->found.row, write->mark);
    row_touch(write->data, body, probe->keys, probe->found, write->step);
    enqueue(write, probe->cells, i);
    if (write->queued == QUEUE)
        flush(write);
}

static void change_row(struct write *write, const struct keyset *set, uint32_t row, size_t i)
{
    void *cells[ARRAY_SIZE(write->values)] = {NULL};

    for (uint32_t n = 0; n < write->value_count; n++)
        cells[n] = value_at(write->data, set, write->values[n], row);
    enqueue(write, cells, i);
    flush(write);
}

static int write_locked(struct edit *edit, size_t i, struct found found, void *context)
{
    struct write *write = context;
    struct table_body *body = write->body;
    bool replaces = !write->update && write->operation == SHOAL_SCATTER_SET;
    uint32_t row;
    int rc;

    if (found.row) {
        if (write->mark)
            keyset_mark(write->data, edit->keys, found.row, write->mark);
        row_touch(write->data, body, edit->keys, found, write->step);
        if (body->atomic)
            keyset_stage(write->data, edit->keys, found.row);
        change_row(write, edit->keys, body->atomic ? 0 : found.row, i);
        if (body->atomic)
            keyset_commit(write->data, edit->keys, found);
        return 0;
    }
    if (write->update &&
        admission_judge(&body->admission, cells_of(body), write->keys[i], 0) == REFUSED)
        return 0;
    if ((rc = edit_take_row(edit, write->keys[i], (uint32_t)replaces << write->values[0], &row)))
        return rc;
    change_row(write, edit->keys, row, i);
    edit_add(edit, row, write->keys[i], write->step);
    return 0;
}

static void write_init(struct write *write, const shoal_table *table)
{
    memset(write, 0, offsetof(struct write, deferred));
    write->data = table->object.heap->data;
    write->body = table->object.body;
    write->format = &write->body->formats[table->value];
    write->values[write->value_count++] = table->value;
    /* A table whose next save is whole anyway needs no marks. Only a cut changes that back. */
    if (load_relaxed(&write->body->tracking.serial))
        write->mark = tracking_mark(load_relaxed(&write->body->tracking.cuts));
}

static void write_advance(struct write *write, size_t count)
{
    write->keys += count;
    if (write->operands)
        write->operands += count;
    else
        write->first_operand += count * write->format->width;
}

/* Writes the rows of a block that need no lock, and defers the rest. */
static void write_present(struct write *write, size_t count)
{
    struct probing probing = {write->data, write->body, .for_marking = write->mark};

    for (uint32_t n = 0; n < write->value_count; n++)
        probing_add(&probing, write->values[n]);
    write->deferred_count = write->deferred_partitions = 0;
    probe_each(&probing, write->keys, count, visit, write);
    flush(write);
}

struct wave {
    const struct write *write;
    bool *left; /* for each key: whether the threads have deferred it */
};

static void write_part(size_t begin, size_t end, void *argument)
{
    const struct wave *wave = argument;
    uint32_t mode = float_mode_enter();
    struct write write;

    memcpy(&write, wave->write, offsetof(struct write, deferred));
    write_advance(&write, begin);
    for (size_t block; begin < end; begin += block) {
        block = min_u64(end - begin, TABLE_BLOCK);
        write_present(&write, block);
        for (size_t n = 0; n < write.deferred_count; n++)
            wave->left[begin + write.deferred[n]] = true;
        write_advance(&write, block);
    }
    float_mode_leave(mode);
}

static void defer_left(struct write *write, const bool *left, size_t count)
{
    write->deferred_count = 0;
    for (size_t i = 0; i < count; i++)
        if (left[i])
            write->deferred[write->deferred_count++] = (uint16_t)i;
}

static int write_all(shoal_table *table, struct write *write, size_t count)
{
    /* A scatter's keys may repeat, and an atomic table defers them all. */
    struct threads threads =
        table_threads(table, write->update && !write->body->atomic ? count : 0);
    uint32_t mode = float_mode_enter();
    bool left[TABLE_WAVE];
    int rc = 0;

    for (size_t first = 0; !rc && first < count; first += TABLE_BLOCK) {
        size_t block = min_u64(count - first, TABLE_BLOCK), within = first % TABLE_WAVE;
        size_t wave = min_u64(count - first, TABLE_WAVE);

        if (threads.run && !within)
            threads.run(wave, write_part, &(struct wave){write, memset(left, 0, wave)},
                        threads.context);
        if (threads.run)
            defer_left(write, left + within, block);
        else
            write_present(write, block);
        rc = edit_each(&table->object, write->keys, write->deferred, write->deferred_count,
                       write_locked, write);
        write_advance(write, block);
    }
    float_mode_leave(mode);
    return rc;
}

int shoal_table_scatter(shoal_table *table, shoal_scatter operation, const int64_t *keys,
                        size_t count, const float *rows, size_t length)
{
    struct gate_pass pass;
    _Atomic uint64_t *seat;
    struct write write;
    int rc = table_check_batch(table, keys, count, rows, length, SHOAL_ERR_SHAPE);

    if (rc)
        return rc;
    if ((unsigned)operation > SHOAL_SCATTER_DIVIDE)
        return fail(SHOAL_ERR_INVALID, "table '%s': %d is not a shoal_scatter", table->object.name,
                    (int)operation);
    if ((rc = table_enter(table, &pass)))
        return rc;
    write_init(&write, table);
    write.operation = operation;
    write.step = table_step(write.body);
    write.keys = keys;
    write.first_operand = rows;
    if (!(rc = writer_sit(&table->object, &write.body->writers, &seat))) {
        rc = write_all(table, &write, count);
        writer_rise(&write.body->writers, seat);
    }
    gate_leave(&pass);
    return rc;
}

static int require_optimizer(const shoal_table *table, struct declared *declared)
{
    *declared = declared_of(table->object.body);
    if (table->value)
        return fail(SHOAL_ERR_INVALID, "table '%s': the optimizer works on the rows, not on a slot",
                    table->object.name);
    if (!declared->has_optimizer)
        return fail(SHOAL_ERR_INVALID, "table '%s' has no optimizer; open it with one",
                    table->object.name);
    return table_require(&table->object, optimizer_values(*declared));
}

int table_update(shoal_table *table, const int64_t *keys, const float *const *gradients,
                 size_t count, uint64_t step)
{
    struct declared declared;
    struct gate_pass pass;
    _Atomic uint64_t *seat;
    struct update update;
    struct write write;
    int rc = table_enter(table, &pass);

    if (rc)
        return rc;
    write_init(&write, table);
    if (!(rc = require_optimizer(table, &declared)) &&
        !(rc = writer_sit(&table->object, &write.body->writers, &seat))) {
        for (uint32_t slot = 0; slot < declared.slot_count; slot++)
            write.values[write.value_count++] = declared.first_slot + slot;
        update = update_begin(&write.body->optimizer, step, write.format->dtype);
        write.update = &update;
        write.step = table_note_step(write.body, step);
        write.keys = keys;
        write.operands = gradients;
        rc = write_all(table, &write, count);
        writer_rise(&write.body->writers, seat);
    }
    gate_leave(&pass);
    return rc;
}

int shoal_table_set_learning_rate(shoal_table *table, double learning_rate)
{
    struct declared declared;
    struct gate_pass pass;
    int rc = table_enter(table, &pass);

    if (rc)
        return rc;
    if (!(rc = require_optimizer(table, &declared)) &&
        (rc = optimizer_set_rate(&((struct table_body *)table->object.body)->optimizer,
                                 learning_rate)))
        rc = fail_within(rc, "table '%s'", table->object.name);
    gate_leave(&pass);
    return rc;
}
