/*
 * Every change to a table. The survivor keeps keys 0 to BYSTANDERS, each with its number in its
 * row, which no operation touches and which it can read at any time.
 */
#include "ipc/store/table/table.h"
#include "tests/crash/props.h"
#include "tests/ipc/store/table/fixture.h"

#define NAME "table"
#define WIDTH 4
#define SUBJECT 1000
#define NEWCOMER 2000

struct scene {
    const char *name;
    crash_hook *operate;
    int (*outcome)(void);
    int64_t bystanders;
    bool has_subject;
    bool has_free_row;
    bool crowded; /* the bystanders and the subject share a bucket, which spills */
    bool atomic;
    shoal_admission_kind admission;
};

static shoal_table *table, *slot;
static int64_t keys[64], subject = SUBJECT;
static int status;

static const struct scene *scene_of(const struct trial *trial)
{
    return trial->variant;
}

static int open_as(struct trial *trial, shoal_open_mode mode)
{
    const struct scene *scene = scene_of(trial);

    return shoal_table_open(
        trial->domain, NAME,
        ROWS_OF(WIDTH, .mode = mode, ONES, .default_value = -1, .atomic = scene->atomic,
                .partitioner = {.kind = SHOAL_PARTITION_NONE}, .eviction = {.steps_to_live = 5},
                .optimizer = {.kind = SHOAL_ADAGRAD, .learning_rate = 1, .initial_accumulator = 9},
                .admission = {.kind = scene->admission,
                              scene->admission ? 2 : 0,
                              scene->admission == SHOAL_ADMIT_BLOOM ? 8 : 0}),
        &table);
}

/* In a crowd all but every eighth key stay together when the third bucket is added. */
static void choose_keys(const struct scene *scene)
{
    for (int64_t key = 0, n = 0; n < scene->bystanders; key++)
        if (!scene->crowded || key_hash(key) % 4 == (n % 8 ? 2 : 0))
            keys[n++] = key;
    while (scene->crowded && key_hash(subject) % 4 != 2)
        subject++;
}

static void join(struct trial *trial)
{
    choose_keys(scene_of(trial));
    assert_ok(open_as(trial, SHOAL_JOIN));
}

static void set_up(struct trial *trial)
{
    const struct scene *scene = scene_of(trial);
    float row[WIDTH];

    choose_keys(scene);
    assert_ok(open_as(trial, SHOAL_CREATE));
    if (scene->has_subject)
        set_numbered(table, subject, 1);
    if (scene->admission)
        assert_ok(shoal_table_lookup(table, &subject, 1, NULL, WIDTH, row));
    /* Only the subject is then old enough to evict. */
    assert_ok(shoal_table_lookup(table, NULL, 0, SHOAL_OPTIONS(lookup, .step = 10), 0, NULL));
    for (int64_t n = 0; n < scene->bystanders; n++)
        set_numbered(table, keys[n], 1);
    if (scene->has_free_row) {
        set_numbered(table, NEWCOMER, 1);
        erase_numbered(table, NEWCOMER, 1);
    }
    /* As after a save, so that erasures are listed. */
    atomic_store(&((struct table_body *)table->object.body)->tracking.serial, 1);
}

/* -1 if the key is absent. */
static float value_of(shoal_table *from, int64_t key)
{
    float row[WIDTH];

    assert_ok(shoal_table_lookup(from, &key, 1, READ_ONLY, WIDTH, row));
    assert_that(row[0] == row[WIDTH - 1]);
    return row[0];
}

static void read_bystanders(struct trial *trial)
{
    for (int64_t n = 0; n < scene_of(trial)->bystanders; n++)
        assert_that(value_of(table, keys[n]) == (float)keys[n]);
}

static void insert(struct trial *trial)
{
    float row[WIDTH];

    (void)trial;
    status = shoal_table_lookup(table, &subject, 1, NULL, WIDTH, row);
}

static int was_inserted(void)
{
    assert_that(fabsf(value_of(table, subject)) == 1);
    return has_key(table, subject);
}

static void erase(struct trial *trial)
{
    (void)trial;
    status = shoal_table_erase(table, &subject, 1, NULL);
}

static void evict(struct trial *trial)
{
    (void)trial;
    status = shoal_table_evict(table, NULL, 0, NULL);
}

static int was_erased(void)
{
    assert_that(value_of(table, subject) == (has_key(table, subject) ? (float)subject : -1));
    return !has_key(table, subject);
}

static void update(struct trial *trial)
{
    (void)trial;
    status = shoal_table_apply(table, &subject, 1, FLOATS(4, 4, 4, 4), 0);
}

/* The row and its accumulator change as one. */
static int was_updated(void)
{
    bool changed = value_of(table, subject) != (float)subject;

    assert_ok(shoal_table_slot(table, info_of(table).slots[0], NULL, &slot));
    assert_that(value_of(slot, subject) == (changed ? 25 : 9));
    assert_that(!changed || value_of(table, subject) == (float)subject - 0.8F);
    return changed;
}

static void add_slot(struct trial *trial)
{
    (void)trial;
    status = shoal_table_slot(table, "extra", SHOAL_OPTIONS(slot, ONES), &slot);
}

static int has_slot(void)
{
    int count = info_of(table).slot_count;

    add_slot(NULL);
    assert_ok(status);
    assert_that(value_of(slot, keys[0]) == 1 && value_of(slot, NEWCOMER + 1) == 1);
    return count - 1;
}

static void finish(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
    shoal_table_close(slot);
    shoal_table_close(table);
    table = slot = NULL;
}

static void carry_on(struct trial *trial)
{
    read_bystanders(trial);
    if (scene_of(trial)->outcome == was_inserted || scene_of(trial)->outcome == was_erased)
        scene_of(trial)->outcome();
    else if (scene_of(trial)->atomic)
        value_of(table, subject);
    crash_got_lock(trial, try_numbered(table, NEWCOMER, 1, 0));
}

static int verdict(struct trial *trial)
{
    uint64_t count =
        (uint64_t)scene_of(trial)->bystanders + has_key(table, subject) + has_key(table, NEWCOMER);

    assert_that(info_of(table).keys == count);
    set_numbered(table, NEWCOMER, 20);
    read_bystanders(trial);
    for (int64_t key = NEWCOMER; key < NEWCOMER + 20; key++)
        assert_that(value_of(table, key) == (float)key);
    return scene_of(trial)->outcome();
}

static void clean_up(struct trial *trial)
{
    finish(trial);
    assert_ok(shoal_domain_delete(trial->domain, NAME));
}

/* The subject's row goes to a newcomer if it can, while the victim may be writing to it. */
static void replace_subject(struct trial *trial)
{
    if (crash_got_lock(trial, shoal_table_erase(table, &subject, 1, NULL)))
        set_numbered(table, NEWCOMER, 1);
}

static int newcomer_is_whole(struct trial *trial)
{
    read_bystanders(trial);
    assert_that(!has_key(table, NEWCOMER) || value_of(table, NEWCOMER) == NEWCOMER);
    return 0;
}

static float seen[WIDTH];

static void look(struct trial *trial)
{
    (void)trial;
    status = shoal_table_lookup(table, &subject, 1, READ_ONLY, WIDTH, seen);
}

static void saw_subject_or_nothing(struct trial *trial)
{
    assert_that(seen[0] == seen[WIDTH - 1] && (seen[0] == (float)subject || seen[0] == -1));
    finish(trial);
}

static void saw_subject(struct trial *trial)
{
    assert_that(seen[0] == (float)subject);
    finish(trial);
}

static void move_subject(struct trial *trial)
{
    (void)trial;
    set_numbered(table, NEWCOMER, 100);
}

static void create(struct trial *trial)
{
    status = open_as(trial, SHOAL_CREATE_OR_JOIN);
}

static void race_to_create(struct trial *trial)
{
    if (crash_got_lock(trial, open_as(trial, SHOAL_CREATE_OR_JOIN)))
        finish(trial);
}

static int exists(struct trial *trial)
{
    int rc = table ? SHOAL_ERR_NOT_FOUND : open_as(trial, SHOAL_JOIN);

    finish(trial);
    assert_ok(open_as(trial, SHOAL_CREATE_OR_JOIN));
    set_numbered(table, 0, 20);
    return !rc;
}

static void set_up_and_close(struct trial *trial)
{
    set_up(trial);
    finish(trial);
}

static void delete_it(struct trial *trial)
{
    status = shoal_domain_delete(trial->domain, NAME);
}

static void close_it(struct trial *trial)
{
    (void)trial;
    shoal_table_close(table);
    table = NULL;
}

static int is_gone(struct trial *trial)
{
    return !exists(trial);
}

static const struct scene scenes[] = {
    {"insert", insert, was_inserted, .bystanders = 2},
    {"insert-first", insert, was_inserted, .bystanders = 0},
    {"insert-reusing", insert, was_inserted, 2, .has_free_row = true},
    {"insert-splitting", insert, was_inserted, 12, .crowded = true},
    {"insert-splitting-a-chain", insert, was_inserted, 36, .crowded = true},
    {"insert-spilling", insert, was_inserted, 14, .crowded = true},
    {"admit-exactly", insert, was_inserted, 2, .admission = SHOAL_ADMIT_EXACT},
    {"admit-by-bloom", insert, was_inserted, 2, .admission = SHOAL_ADMIT_BLOOM},
    {"erase", erase, was_erased, 2, .has_subject = true, .has_free_row = true},
    {"erase-from-a-chain", erase, was_erased, 14, .has_subject = true, .crowded = true},
    {"evict", evict, was_erased, 2, .has_subject = true},
    {"update-atomically", update, was_updated, 2, .has_subject = true, .atomic = true},
    {"add-slot", add_slot, has_slot, .bystanders = 2},
};

CRASH_CASES
{
    static const struct scene plain = {.bystanders = 2, .has_subject = true};
    const struct crash_case on_plain = {.set_up = set_up,
                                        .verdict = newcomer_is_whole,
                                        .clean_up = clean_up,
                                        .no_outcome = true,
                                        .variant = &plain};
    struct crash_case one;

    for (const struct scene *scene = scenes; scene < scenes + ARRAY_SIZE(scenes); scene++)
        crash_add(&(struct crash_case){.set_up = set_up,
                                       .victim = {join, scene->operate, finish},
                                       .meanwhile = carry_on,
                                       .verdict = verdict,
                                       .clean_up = clean_up,
                                       .variant = scene},
                  "table/%s", scene->name);

    one = on_plain;
    one.meanwhile = replace_subject;
    one.victim = (struct crash_script){join, update, finish};
    crash_add(&one, "table/update-while-replaced");
    one.victim = (struct crash_script){join, look, saw_subject_or_nothing};
    crash_add(&one, "table/look-while-replaced");
    one.meanwhile = move_subject;
    one.victim.finish = saw_subject;
    crash_add(&one, "table/look-while-growing");

    crash_add(&(struct crash_case){.victim = {NULL, create, finish},
                                   .meanwhile = race_to_create,
                                   .verdict = exists,
                                   .clean_up = clean_up,
                                   .variant = &plain},
              "table/create");
    crash_add(&(struct crash_case){.set_up = set_up_and_close,
                                   .victim = {NULL, delete_it, finish},
                                   .verdict = is_gone,
                                   .clean_up = clean_up,
                                   .variant = &plain},
              "table/delete");
    crash_add(&(struct crash_case){.set_up = set_up_and_close,
                                   .victim = {join, close_it, finish},
                                   .stage = delete_it,
                                   .verdict = is_gone,
                                   .clean_up = clean_up,
                                   .no_outcome = true,
                                   .variant = &plain},
              "table/close-last");
}
