/* The directory maps each name to at most one object, and a handle keeps the object it opened. */
#include <string.h>

#include "tests/property/property.h"

#define MOST_NAMES 3000
#define KEPT 8

enum kind {
    ABSENT,
    RING,
    RENDEZVOUS,
    WORKQUEUE,
    VARIABLE,
};

struct entry {
    char name[SHOAL_MAX_NAME + 1];
    enum kind kind;
    uint64_t mark; /* what was put into the object when it was made */
};

static struct {
    shoal_domain *domain;
    struct entry entries[MOST_NAMES];
    uint64_t objects;
    struct kept {
        shoal_variable *variable;
        uint64_t mark;
    } kept[KEPT];
} model;

/* Names have any bytes but NUL, and differ only at the end of a common prefix, if at all. */
static void make_names(size_t count)
{
    char prefix[SHOAL_MAX_NAME];

    for (size_t i = 0; i < sizeof(prefix); i++)
        prefix[i] = (char)(1 + draw(255));
    for (size_t i = 0; i < count; i++) {
        size_t length = one_in(8) ? SHOAL_MAX_NAME - 2 : draw_size(SHOAL_MAX_NAME - 1) - 1;

        memcpy(model.entries[i].name, prefix, length);
        model.entries[i].name[length] = (char)(1 + i % 255);
        model.entries[i].name[length + 1] = (char)(1 + i / 255);
    }
}

/* Each of these opens the name, marks the object if it is new, and otherwise checks the mark. */

static int visit_ring(const struct entry *entry, shoal_open_mode mode)
{
    uint64_t mark = entry->mark;
    shoal_ring *ring;
    int rc =
        shoal_ring_open(model.domain, entry->name,
                        SHOAL_OPTIONS(ring, .mode = mode, .capacity = 1, .record_size = 8), &ring);

    if (rc)
        return rc;
    assert_status(shoal_ring_pop(ring, sizeof(mark), 0, &mark), entry->kind ? 0 : SHOAL_EMPTY);
    assert_that(!entry->kind || mark == entry->mark);
    assert_ok(shoal_ring_push(ring, &entry->mark, sizeof(mark), 0));
    shoal_ring_close(ring);
    return 0;
}

static int visit_rendezvous(const struct entry *entry, shoal_open_mode mode)
{
    shoal_message message = {.tag = entry->mark};
    shoal_rendezvous *rendezvous;
    int rc = shoal_rendezvous_open(
        model.domain, entry->name,
        SHOAL_OPTIONS(rendezvous, .mode = mode, .channels = 1, .depth = 1), &rendezvous);

    if (rc)
        return rc;
    assert_status(shoal_rendezvous_recv(rendezvous, "k", 1, 0, &message),
                  entry->kind ? 0 : SHOAL_EMPTY);
    assert_int_equal(message.tag, entry->mark);
    assert_ok(shoal_rendezvous_send(rendezvous, "k", 1, &message, 0));
    shoal_rendezvous_close(rendezvous);
    return 0;
}

/* Joining another queue than the one made would be a mismatch of counts. */
static int visit_workqueue(const struct entry *entry, shoal_open_mode mode)
{
    shoal_workqueue *queue;
    int rc = shoal_workqueue_open(
        model.domain, entry->name,
        SHOAL_OPTIONS(workqueue, .mode = mode, .count = entry->mark, .max_leases = 1), &queue);

    if (!rc)
        shoal_workqueue_close(queue);
    return rc;
}

static void close_kept(struct kept *kept)
{
    shoal_tensor_info view;

    if (!kept->variable)
        return;
    assert_ok(shoal_variable_view(kept->variable, &view));
    assert_int_equal(*(uint64_t *)view.data, kept->mark);
    shoal_variable_close(kept->variable);
    kept->variable = NULL;
}

/* The handle stays open for a while, perhaps past the name's deletion and reuse. */
static int visit_variable(const struct entry *entry, shoal_open_mode mode)
{
    uint64_t value = entry->kind ? 0 : entry->mark;
    struct kept *kept = &model.kept[draw(KEPT)];

    close_kept(kept);
    kept->mark = entry->mark;
    return shoal_variable_open(model.domain, entry->name,
                               SHOAL_OPTIONS(variable, .mode = mode, .dtype = SHOAL_UINT64,
                                             .ndim = SHOAL_SCALAR, .value = &value,
                                             .value_bytes = sizeof(value)),
                               &kept->variable);
}

static int predict(const struct entry *entry, enum kind kind, shoal_open_mode mode)
{
    if (!entry->kind)
        return mode == SHOAL_JOIN ? SHOAL_ERR_NOT_FOUND : SHOAL_OK;
    if (mode == SHOAL_CREATE)
        return SHOAL_ERR_EXISTS;
    return entry->kind == kind ? SHOAL_OK : SHOAL_ERR_KIND;
}

static void open_name(struct entry *entry)
{
    static int (*const visit[])(const struct entry *, shoal_open_mode) = {
        NULL, visit_ring, visit_rendezvous, visit_workqueue, visit_variable};
    enum kind kind = entry->kind && one_in(2) ? entry->kind : (enum kind)(1 + draw(VARIABLE));
    shoal_open_mode mode = (shoal_open_mode)draw(3);
    int status = predict(entry, kind, mode);

    if (!entry->kind)
        entry->mark = 1 + draw(UINT32_MAX);
    assert_status(visit[kind](entry, mode), status);
    if (!status && !entry->kind) {
        entry->kind = kind;
        model.objects++;
    }
}

static void delete_name(struct entry *entry)
{
    assert_status(shoal_domain_delete(model.domain, entry->name),
                  entry->kind ? SHOAL_OK : SHOAL_ERR_NOT_FOUND);
    model.objects -= entry->kind != ABSENT;
    entry->kind = ABSENT;
}

static void exercise(shoal_domain *domain)
{
    size_t count = one_in(4) ? MOST_NAMES : draw_size(100);

    memset(&model, 0, sizeof(model));
    model.domain = domain;
    make_names(count);
    for (size_t step = 0; step < 1000 + 4 * count; step++) {
        struct entry *entry = &model.entries[draw(count)];

        if (one_in(4))
            delete_name(entry);
        else
            open_name(entry);
        if (one_in(count))
            assert_int_equal(stats_of(domain).objects, model.objects);
    }
    assert_invariants(domain);
    for (size_t i = 0; i < count; i++)
        delete_name(&model.entries[i]);
    for (size_t i = 0; i < KEPT; i++)
        close_kept(&model.kept[i]);
}

static void names_match_the_model(void **state)
{
    for_each_seed(*state, 30, exercise);
}

int main(void)
{
    const struct CMUnitTest tests[] = {property_test(names_match_the_model)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
