/* A checkpoint holds the job's variables and its queue, and says which run it belongs to. */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "job.h"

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

void job_save(const struct job *job)
{
    struct settings settings;

    if (!job->flags->checkpoint)
        return;
    describe_run(job, &settings);
    check(shoal_checkpoint_save(
        job->domain, job->flags->checkpoint, *job->steps_done,
        SHOAL_OPTIONS(save, .metadata = settings.entries, .metadata_count = SETTINGS, .keep = 2),
        NULL));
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
                 path, ours.key, saved, ours.value);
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
