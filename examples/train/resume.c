/* A checkpoint holds the job's variables and its queue, and says which run it belongs to. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "job.h"
#include "progress.h"

/* How long a job that has been told to end waits for its trainers. */
#define LAST_PATIENCE SHOAL_SECONDS(20)

enum {
    SETTINGS = 3
};

/* What the weights depend on, apart from the number of steps. */
struct settings {
    shoal_metadata entries[SETTINGS];
    char values[SETTINGS][24];
};

static void describe_run(const struct job *job, struct settings *settings)
{
    const char *keys[SETTINGS] = {"seed", "trainers", "data set"};
    uint64_t values[SETTINGS] = {job->flags->seed, job->flags->trainers, job->data->fingerprint};

    for (int i = 0; i < SETTINGS; i++) {
        snprintf(settings->values[i], sizeof(settings->values[i]), "%" PRIu64, values[i]);
        settings->entries[i] = (shoal_metadata){keys[i], settings->values[i]};
    }
}

/* The snapshot stays in memory, so that going back after a trainer's death reads no file. */
static shoal_save_options save_options(const struct job *job, struct settings *settings)
{
    describe_run(job, settings);
    return *SHOAL_OPTIONS(save, .metadata = settings->entries, .metadata_count = SETTINGS,
                          .keep = 2, .keep_in_memory = true);
}

void job_save_if_due(const struct job *job, uint64_t step)
{
    const struct flags *flags = job->flags;
    bool epoch_ends = step % job->steps == 0;
    static double last_save;
    shoal_save_options options;
    struct settings settings;
    int status;

    if (last_save == 0)
        last_save = seconds_now();
    if (!flags->checkpoint ||
        !(epoch_ends || (flags->save_every > 0 && seconds_now() - last_save >= flags->save_every)))
        return;
    options = save_options(job, &settings);
    /* On a slow disk, training does not wait for the sake of an extra save. */
    options.skip_if_busy = !epoch_ends;
    /* It returns at once. If an earlier save has failed in the background, it says so. */
    status = shoal_save_start(job->domain, flags->checkpoint, step, &options, NULL);
    if (status == SHOAL_ERR_BUSY)
        return;
    check(status);
    last_save = seconds_now();
}

void job_save_now(const struct job *job)
{
    shoal_save_result result = {.size = sizeof(result)};
    struct settings settings;
    shoal_save_options options = save_options(job, &settings);

    options.timeout = LAST_PATIENCE;
    if (shoal_checkpoint_save(job->domain, job->flags->checkpoint, SHOAL_NEXT_BOUNDARY, &options,
                              &result)) {
        warnx("%s", shoal_last_error());
        return;
    }
    progress_clear();
    printf("saved step=%" PRIu64 "\n", result.step);
}

bool job_roll_back(const struct job *job)
{
    shoal_restored *restored;
    int status;

    if (!job->flags->checkpoint)
        return false;
    status = shoal_checkpoint_restore(job->domain, job->flags->checkpoint, SHOAL_NEWEST,
                                      SHOAL_OPTIONS(restore, .roll_back = true), &restored);
    if (status == SHOAL_ERR_NOT_FOUND)
        return false;
    check(status);
    printf("resumed step=%" PRIu64 "%s\n", restored->step,
           restored->from_memory ? " from memory" : "");
    shoal_restored_free(restored);
    return true;
}

static void require_same_run(const struct job *job, shoal_checkpoint *checkpoint, const char *path)
{
    struct settings settings;

    describe_run(job, &settings);
    for (int i = 0; i < SETTINGS; i++) {
        shoal_metadata ours = settings.entries[i];
        const char *saved = shoal_checkpoint_metadata(checkpoint, ours.key);

        if (!saved)
            errx(1, "%s: not a checkpoint of shoal-train", path);
        if (strcmp(saved, ours.value))
            errx(1, "%s: saved with %s %s, not %s; use the same again, or another --checkpoint",
                 path, strcmp(ours.key, "trainers") ? ours.key : job->flags->trainers_name, saved,
                 ours.value);
    }
}

void job_resume(const struct job *job)
{
    const struct flags *flags = job->flags;
    shoal_checkpoint_info info = {.size = sizeof(info)};
    shoal_checkpoint *checkpoint;
    int status;

    if (!flags->checkpoint)
        return;
    /* A folder that cannot be written is reported now, and not an epoch later. */
    check(shoal_save_prepare(job->domain, flags->checkpoint, 0));
    status = shoal_checkpoint_open(flags->checkpoint, SHOAL_NEWEST, &checkpoint);
    if (status == SHOAL_ERR_NOT_FOUND)
        return;
    check(status);
    check(shoal_checkpoint_describe(checkpoint, &info));
    require_same_run(job, checkpoint, info.path);
    if (info.step > job->steps * flags->epochs)
        errx(1, "%s: already trained for %" PRIu64 " epochs, more than --epochs %" PRIu64,
             info.path, info.step / job->steps, flags->epochs);

    check(shoal_checkpoint_restore(job->domain, flags->checkpoint, info.step, NULL, NULL));
    printf("resumed step=%" PRIu64 "\n", info.step);
    shoal_checkpoint_close(checkpoint);
}
