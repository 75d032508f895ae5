/*
 * Invariant, through kills and power cuts: a file's bases are there for as long as it is. A base
 * has a lower step than its deltas, so files go from the highest step down, and the directory is
 * synced between the removal of a delta and that of its base.
 *
 * A file with a damaged header is of no use, and does not count as one that is kept. One that
 * cannot be read for another reason may be a base, or need any lower step, so it stays and so do
 * those.
 */
#include "ipc/checkpoint/file/retention.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "ipc/checkpoint/file/directory.h"
#include "ipc/checkpoint/file/open.h"

struct file {
    struct file_name name;
    struct lineage lineage; /* with no id if the header is damaged */
    bool spare;             /* called base-ID */
    bool stays;
    bool unreadable;
};

struct survey {
    struct file *files; /* highest step first */
    size_t count;
};

static bool needs(const struct lineage *lineage, struct checkpoint_ref base)
{
    for (size_t i = 0; i < lineage->base_count; i++)
        if (lineage->bases[i].id == base.id && lineage->bases[i].step == base.step)
            return true;
    return false;
}

static void survey_add(struct survey *survey, int directory, struct file_name name, uint64_t step,
                       bool spare)
{
    struct file *file = &survey->files[survey->count++];
    int rc = lineage_read(directory, name.text, &file->lineage);

    file->name = name;
    file->spare = spare;
    file->unreadable = rc && rc != SHOAL_ERR_CORRUPT && rc != SHOAL_ERR_NOT_FOUND;
    if (rc || (!spare && file->lineage.self.step != step))
        file->lineage = (struct lineage){.self.step = step};
}

/* Of two names for one save, the step's own comes first. */
static int highest_first(const void *left, const void *right)
{
    const struct file *a = left, *b = right;

    if (a->lineage.self.step != b->lineage.self.step)
        return a->lineage.self.step < b->lineage.self.step ? 1 : -1;
    return a->spare - b->spare;
}

/* The caller frees the files in any case. */
static int survey_take(struct survey *survey, int directory, struct listing steps,
                       struct listing ids)
{
    if (!(survey->files = calloc(steps.count + ids.count + 1, sizeof(*survey->files))))
        return fail_no_heap();
    for (size_t i = 0; i < steps.count; i++)
        survey_add(survey, directory, checkpoint_file_name(steps.numbers[i]), steps.numbers[i],
                   false);
    for (size_t i = 0; i < ids.count; i++)
        survey_add(survey, directory, base_file_name(ids.numbers[i]), 0, true);
    qsort(survey->files, survey->count, sizeof(*survey->files), highest_first);
    return 0;
}

static size_t count_later(struct listing steps, uint64_t step)
{
    size_t count = 0;

    while (count < steps.count && steps.numbers[count] > step)
        count++;
    return count;
}

/* Whether a later step needs the present save of `step`; in doubt, one does. */
static int is_needed(int directory, uint64_t step, struct lineage *old, bool *needed)
{
    struct listing steps;
    int rc = directory_list_steps(directory, &steps);
    size_t count = count_later(steps, step);

    *needed = false;
    if (count && count < steps.count && steps.numbers[count] == step)
        rc = lineage_read(directory, checkpoint_file_name(step).text, old);
    else
        count = 0;
    while (!rc && !*needed && count--) {
        struct lineage later;
        int status =
            lineage_read(directory, checkpoint_file_name(steps.numbers[count]).text, &later);

        *needed = status ? status != SHOAL_ERR_CORRUPT : needs(&later, old->self);
    }
    free(steps.numbers);
    return rc == SHOAL_ERR_NOT_FOUND || rc == SHOAL_ERR_CORRUPT ? 0 : rc;
}

int retention_spare_base(int directory, uint64_t step)
{
    struct file_name name = checkpoint_file_name(step), spare;
    struct lineage old;
    bool needed;
    int rc = is_needed(directory, step, &old, &needed);

    if (rc)
        return fail_within(rc, "cannot tell whether a delta needs %s", name.text);
    if (!needed)
        return 0;
    spare = base_file_name(old.self.id);
    if (!linkat(directory, name.text, directory, spare.text, 0) || errno == EEXIST)
        return directory_sync(directory);
    /* Without hard links the step is absent for a moment, but the later ones are always whole. */
    if ((errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS) &&
        !renameat(directory, name.text, directory, spare.text))
        return directory_sync(directory);
    return fail_errno(errno, "cannot keep %s for the deltas that need it", name.text);
}

/* Whether a file in [from, to) whose fate is `stays` needs this one. */
static bool needed_by(const struct file *from, const struct file *to, bool stays,
                      const struct file *file)
{
    for (; from < to; from++)
        if (from->stays == stays && (from->unreadable || needs(&from->lineage, file->lineage.self)))
            return true;
    return false;
}

static void choose(struct survey survey, uint64_t step, uint32_t keep, bool remove_later)
{
    uint32_t kept = 0;

    for (struct file *file = survey.files; file < survey.files + survey.count; file++) {
        if (file->spare) {
            file->stays = file->unreadable;
        } else if (file->lineage.self.step > step) {
            file->stays = !remove_later;
        } else {
            file->stays = !keep || kept < keep || file->unreadable;
            kept += file->lineage.self.id != 0;
        }
        /* A save that failed may have given it a second name, and left it the first. */
        if (!file->stays && !(file->spare && file > survey.files &&
                              file[-1].lineage.self.id == file->lineage.self.id))
            file->stays = needed_by(survey.files, file, true, file);
    }
}

static int remove_the_rest(int directory, struct survey survey, uint64_t step)
{
    const struct file *unsynced = survey.files;
    bool removed_later = false;
    int rc;

    for (const struct file *file = survey.files; file < survey.files + survey.count; file++) {
        if (file->stays)
            continue;
        if (needed_by(unsynced, file, false, file)) {
            if ((rc = directory_sync(directory)))
                return rc;
            unsynced = file;
        }
        if (unlinkat(directory, file->name.text, 0) && errno != ENOENT)
            return fail_errno(errno, "cannot remove %s", file->name.text);
        removed_later |= file->lineage.self.step > step;
    }
    /* An old step that comes back after a power cut does no harm, but a later one is restored. */
    return removed_later ? directory_sync(directory) : 0;
}

int retention_apply(int directory, uint64_t step, uint32_t keep, bool remove_later, uint32_t *later)
{
    struct listing steps, ids = {0};
    struct survey survey = {0};
    int rc = directory_list_steps(directory, &steps);

    *later = (uint32_t)count_later(steps, step);
    if (!rc)
        rc = directory_list_bases(directory, &ids);
    if (!rc && (ids.count || (remove_later && *later) || (keep && steps.count - *later > keep)) &&
        !(rc = survey_take(&survey, directory, steps, ids))) {
        choose(survey, step, keep, remove_later);
        if (!(rc = remove_the_rest(directory, survey, step)) && remove_later)
            *later = 0;
    }
    free(survey.files);
    free(ids.numbers);
    free(steps.numbers);
    return rc;
}
