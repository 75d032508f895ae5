/*
 * Tables that grow, churn and are deleted, in which a row always shows whose it is; and an atomic
 * one, in which each seat keeps books on a counter and on keys of its own.
 */
#include <inttypes.h>

#include "tests/soak/soak.h"

#define WIDTH 8
#define BATCH 48
#define OWN_KEYS 256
#define NAME_CHURNED "table-churned"
#define NAME_ATOMIC "table-atomic"
#define MAY_GROW (MAY_ALLOCATE | MAY_WAIT | MAY(SHOAL_ERR_TORN))
#define MAY_GO (MAY_GROW | MAY(SHOAL_ERR_NOT_FOUND))

enum presence {
    ABSENT,
    PRESENT,
    UNSURE
};

static struct book {
    _Atomic uint32_t least, most; /* that its counter can be */
    _Atomic uint8_t keys[OWN_KEYS];
} * books;

static shoal_table *churned, *atomic;

static bool open_both(void)
{
    const shoal_table_options *for_churn = SHOAL_OPTIONS(
        table, .ndim = 1, .shape = {WIDTH}, .initializer = {.kind = SHOAL_INIT_ZEROS},
        .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2},
        .optimizer = {.kind = SHOAL_ADAGRAD}, .admission = {.kind = SHOAL_ADMIT_EXACT, 2},
        .eviction = {.steps_to_live = 40}, .not_saved = true);
    const shoal_table_options *for_books =
        SHOAL_OPTIONS(table, .ndim = 1, .shape = {WIDTH}, .initializer = {.kind = SHOAL_INIT_ZEROS},
                      .partitioner = {.kind = SHOAL_PARTITION_FIXED, .shards = 2}, .atomic = true,
                      .not_saved = true);

    return (churned ||
            !CALL(shoal_table_open(self.domain, NAME_CHURNED, for_churn, &churned), MAY_GROW)) &&
           (atomic ||
            !CALL(shoal_table_open(self.domain, NAME_ATOMIC, for_books, &atomic), MAY_GROW));
}

static void rest(void)
{
    CALL_VOID(shoal_table_close(churned));
    CALL_VOID(shoal_table_close(atomic));
    churned = atomic = NULL;
}

static bool churn(void)
{
    static const float zeros[BATCH][WIDTH];
    float rows[BATCH][WIDTH];
    int64_t keys[BATCH];
    int rc;

    for (size_t i = 0; i < BATCH; i++) {
        keys[i] = 1 + (int64_t)draw(4000);
        for (size_t column = 0; column < WIDTH; column++)
            rows[i][column] = (float)keys[i];
    }
    switch (draw(8)) {
    case 0:
        rc = CALL(shoal_table_erase(churned, keys, BATCH, NULL), MAY_GO);
        break;
    case 1:
        rc = CALL(shoal_table_evict(churned, NULL, 0, NULL), MAY_GO);
        break;
    case 2:
    case 3:
        rc = CALL(shoal_table_scatter(churned, SHOAL_SCATTER_SET, keys, BATCH, rows[0],
                                      (size_t)BATCH * WIDTH),
                  MAY_GO);
        break;
    case 4:
        rc = CALL(shoal_table_apply(churned, keys, BATCH, zeros[0], (size_t)BATCH * WIDTH, 0),
                  MAY_GO);
        break;
    default:
        rc = CALL(shoal_table_lookup(churned, keys, BATCH, NULL, (size_t)BATCH * WIDTH, rows[0]),
                  MAY_GO);
        for (size_t i = 0; !rc && i < BATCH; i++)
            for (const float *value = rows[i]; value < rows[i] + WIDTH; value++)
                if (*value && *value != (float)keys[i])
                    found(CORRUPTED, 1, "key %" PRId64 " has %g in its row", keys[i], *value);
    }
    if (rc == SHOAL_ERR_NOT_FOUND)
        rest();
    return !rc;
}

static int64_t own_key(uint32_t seat, uint64_t number)
{
    return (int64_t)((uint64_t)seat * OWN_KEYS + number);
}

/* Key 0 of each seat is its counter. */
static void check_key(uint32_t seat, uint64_t number)
{
    struct book *book = &books[seat];
    int64_t key = own_key(seat, number);
    float row[WIDTH];

    if (CALL(shoal_table_lookup(atomic, &key, 1, SHOAL_OPTIONS(lookup, .read_only = true), WIDTH,
                                row),
             MAY(SHOAL_ERR_TORN)))
        return;
    if (row[0] != row[WIDTH - 1])
        found(CORRUPTED, 1, "the row of key %" PRId64 " is torn", key);
    if (number && book->keys[number] != UNSURE && row[0] != (float)book->keys[number])
        found(row[0] ? DUPLICATED : LOST, 1, "key %" PRId64 " reads as %g", key, row[0]);
    if (!number && (row[0] < (float)book->least || row[0] > (float)book->most))
        found(row[0] < (float)book->least ? LOST : DUPLICATED, 1,
              "seat %u counted to %u, and its row says %g", seat, book->least, row[0]);
    if (number)
        book->keys[number] = row[0] != 0;
    else
        book->most = book->least = (uint32_t)row[0];
}

static bool keep_books(void)
{
    static const float ones[WIDTH] = {1, 1, 1, 1, 1, 1, 1, 1};
    struct book *book = &books[self.index];
    uint64_t number = one_in(2) ? 0 : draw(OWN_KEYS);
    int64_t key = own_key(self.index, number);
    bool add = !number || one_in(2);
    int rc;

    check_key(self.index, number);
    book->keys[number] = UNSURE;
    book->most += !number;
    rc = add ? CALL(shoal_table_scatter(atomic, number ? SHOAL_SCATTER_SET : SHOAL_SCATTER_ADD,
                                        &key, 1, ones, WIDTH),
                    MAY_GROW)
             : CALL(shoal_table_erase(atomic, &key, 1, NULL), MAY_GROW);
    if (!rc) {
        book->keys[number] = add;
        book->least += !number;
    }
    return !rc;
}

static void setup(void)
{
    books = shared_memory(MAX_WORKERS * sizeof(*books));
}

static bool step(void)
{
    if (one_in(2000))
        delete_object(NAME_CHURNED);
    return open_both() && (one_in(2) ? churn() : keep_books());
}

static void remove_both(void)
{
    delete_object(NAME_CHURNED);
    delete_object(NAME_ATOMIC);
}

/* It starts the books afresh, which keeps the counts within a float's integers. */
static void audit(void)
{
    assert_that(open_both());
    for (uint32_t seat = 0; seat < ledger->workers; seat++) {
        for (uint64_t number = 0; number < OWN_KEYS; number++) {
            check_key(seat, number);
            books[seat].keys[number] = ABSENT;
        }
        books[seat].least = books[seat].most = 0;
    }
    CALL(shoal_table_clear(atomic), 0);
    delete_object(NAME_CHURNED);
}

const struct activity table_activity = {"tables", 3, setup, step, rest, audit, remove_both};
