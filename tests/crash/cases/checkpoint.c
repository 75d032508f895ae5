/* Saving and restoring a variable and a work queue, which must always agree with each other. */
#include <jansson.h>
#include <unistd.h>

#include "tests/crash/props.h"
#include "tests/ipc/checkpoint/fixture.h"

#define ITEMS 10
/* A trial costs tens of milliseconds. The file's own tests kill a save at every system call. */
#define POINTS 40

struct scene {
    uint64_t step; /* that the victim saves; step 1 is there already */
    bool no_io_uring, in_place, keep_in_memory;
    bool missing; /* the objects are deleted before the restore */
};

static int status;

static shoal_workqueue *open_queue(shoal_domain *domain)
{
    shoal_workqueue *queue = NULL;

    assert_ok(
        shoal_workqueue_open(domain, "work", SHOAL_OPTIONS(workqueue, .count = ITEMS), &queue));
    return queue;
}

/* Does the next item, and leaves in the variable how many are done. */
static uint64_t work(shoal_domain *domain)
{
    shoal_workqueue *queue = open_queue(domain);
    shoal_lease lease;

    assert_ok(shoal_workqueue_take(queue, 0, &lease));
    fill(domain, "done", SMALL, lease.item + 1);
    assert_ok(shoal_workqueue_ack(queue, &lease));
    shoal_workqueue_close(queue);
    return lease.item + 1;
}

/* Restores the newest checkpoint, and returns how many items it had done. */
static uint64_t resume(shoal_domain *domain)
{
    uint64_t done;

    assert_ok(restore_step(domain, SHOAL_NEWEST));
    done = holds(domain, "done", 1) ? 1 : 2;
    assert_that(holds(domain, "done", done) && work(domain) == done + 1);
    return done;
}

static void delete_objects(shoal_domain *domain)
{
    assert_ok(shoal_domain_delete(domain, "done"));
    assert_ok(shoal_domain_delete(domain, "work"));
}

static int save_alone(struct trial *trial, uint64_t step)
{
    const struct scene *scene = trial->variant;

    return shoal_checkpoint_save(trial->domain, FOLDER, step,
                                 SHOAL_OPTIONS(save, .keep = 1, .no_io_uring = scene->no_io_uring,
                                               .in_place = scene->in_place,
                                               .keep_in_memory = scene->keep_in_memory,
                                               .timeout = CRASH_TIMEOUT),
                                 NULL);
}

static void set_up(struct trial *trial)
{
    const struct scene *scene = trial->variant;

    work(trial->domain);
    assert_ok(save_alone(trial, 1));
    work(trial->domain);
    if (scene->missing)
        delete_objects(trial->domain);
}

static void save(struct trial *trial)
{
    status = save_alone(trial, ((const struct scene *)trial->variant)->step);
}

static void restore(struct trial *trial)
{
    status = restore_step(trial->domain, SHOAL_NEWEST);
}

static void finish(struct trial *trial)
{
    (void)trial;
    assert_ok(status);
}

static void read_newest(struct trial *trial)
{
    shoal_checkpoint *checkpoint = NULL;

    (void)trial;
    assert_ok(shoal_checkpoint_open(FOLDER, SHOAL_NEWEST, &checkpoint));
    assert_ok(shoal_checkpoint_verify(checkpoint));
    shoal_checkpoint_close(checkpoint);
}

/* 1 if the victim's checkpoint was committed. The next save leaves nothing but its own. */
static int verdict(struct trial *trial)
{
    uint64_t done = resume(trial->domain);

    assert_ok(save_alone(trial, 3));
    assert_that(count_files() == 1);
    assert_ok(unlink(file_of(3)));
    assert_ok(shoal_save_trim(trial->domain));
    delete_objects(trial->domain);
    return (int)done - 1;
}

/* Whatever the restore had done, the store is as it was, wholly restored, or refused. */
static int restore_verdict(struct trial *trial)
{
    int rc = shoal_step_begin(trial->domain, 1, NULL, PATIENCE);

    if (rc) {
        assert_error(rc, SHOAL_ERR_TORN, "repeat the restore");
        assert_status(save_alone(trial, 3), SHOAL_ERR_TORN);
    } else {
        assert_ok(shoal_step_end(trial->domain));
        assert_ok(shoal_step_withdraw(trial->domain));
    }
    if (!rc && !((const struct scene *)trial->variant)->missing) {
        uint64_t done = holds(trial->domain, "done", 1) ? 1 : 2;

        assert_that(holds(trial->domain, "done", done) && work(trial->domain) == done + 1);
    }
    return verdict(trial);
}

/* The job has been resumed from step 1, has saved step 2, and has gone on. */
static void set_up_resumed(struct trial *trial)
{
    set_up(trial);
    resume(trial->domain);
    assert_ok(save_alone(trial, 2));
    work(trial->domain);
}

/* A latecomer is given the step that the store last went back to. */
static int latecomer_verdict(struct trial *trial)
{
    shoal_restored *restored;

    assert_ok(shoal_checkpoint_restore(trial->domain, FOLDER, SHOAL_NEWEST, NULL, &restored));
    assert_that(holds(trial->domain, "done", restored->step == 2 ? 2 : 3));
    shoal_restored_free(restored);
    return verdict(trial);
}

static void add_save(const char *name, const struct scene *scene)
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {.operate = save, .finish = finish},
                                   .meanwhile = read_newest,
                                   .verdict = verdict,
                                   /* Its path depends on how soon each write completes. */
                                   .no_outcome = !scene->no_io_uring,
                                   .most_points = POINTS,
                                   .variant = scene},
              "checkpoint/%s", name);
}

static void add_restore(const char *name, const struct scene *scene)
{
    crash_add(&(struct crash_case){.set_up = set_up,
                                   .victim = {.operate = restore, .finish = finish},
                                   .verdict = restore_verdict,
                                   .no_outcome = true,
                                   .most_points = POINTS,
                                   .variant = scene},
              "checkpoint/%s", name);
}

CRASH_CASES
{
    static const struct scene next = {.step = 2}, again = {.step = 1, .no_io_uring = true};
    static const struct scene present = {0}, missing = {.missing = true};
    static const struct scene in_place = {.step = 2, .no_io_uring = true, .in_place = true};
    static const struct scene kept = {.step = 2, .no_io_uring = true, .keep_in_memory = true};

    /* Jansson would seed its hash tables anew in each trial, and the paths would differ. */
    json_object_seed(1);
    add_save("save", &next);
    add_save("save-again-with-pwrite", &again);
    add_save("save-in-place", &in_place);
    add_save("save-and-keep", &kept);
    add_restore("restore-from-memory", &kept);
    add_restore("restore", &present);
    add_restore("restore-missing", &missing);
    crash_add(&(struct crash_case){.set_up = set_up_resumed,
                                   .victim = {.operate = restore, .finish = finish},
                                   .verdict = latecomer_verdict,
                                   .no_outcome = true,
                                   .variant = &kept},
              "checkpoint/roll-back");
}
