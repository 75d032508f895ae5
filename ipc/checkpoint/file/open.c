/* Finding a checkpoint in a directory, and opening it with its bases. Readers take no lock. */
#include "ipc/checkpoint/file/open.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/checkpoint/file/directory.h"

/* How often a reader starts again because a save has changed the directory under it. */
#define MAX_RESTARTS 100

int checkpoint_attach(int directory, const char *folder, const char *name, shoal_checkpoint **file)
{
    struct stat status;
    char *path;
    int rc;

    if (!(*file = calloc(1, sizeof(**file))))
        return fail_no_heap();
    (*file)->fd = -1;
    if (asprintf(&path, "%s%s%s", folder ? folder : "", folder ? "/" : "", name) < 0)
        return fail_no_heap();
    (*file)->path = path;
    if ((rc = directory_open_file(directory, name, &(*file)->fd)))
        return rc;
    if (fstat((*file)->fd, &status))
        return fail_errno(errno, "cannot stat it");
    if (!S_ISREG(status.st_mode))
        return fail(SHOAL_ERR_CORRUPT, "it is not a regular file");
    (*file)->bytes = (uint64_t)status.st_size;
    /* Only the opening was not to block. */
    fcntl((*file)->fd, F_SETFL, 0);
    return 0;
}

void shoal_checkpoint_close(shoal_checkpoint *checkpoint)
{
    while (checkpoint) {
        shoal_checkpoint *next = checkpoint->base ? checkpoint->base : checkpoint->shard;

        if (checkpoint->fd >= 0)
            close(checkpoint->fd);
        manifest_free(&checkpoint->manifest);
        free(checkpoint->entries);
        free(checkpoint->damage);
        free(checkpoint->path);
        free(checkpoint);
        checkpoint = next;
    }
}

int checkpoint_read_header(shoal_checkpoint *file, struct header *header)
{
    char length[LENGTH_BYTES];
    int rc;

    *header = (struct header){0};
    if ((rc = read_exactly(file->fd, 0, min_u64(sizeof(length), file->bytes), length)) ||
        (rc = safetensors_measure(length, file->bytes, &header->size)))
        return rc;
    if (!(header->bytes = malloc(header->size)))
        return fail_no_heap();
    file->data_offset = header->size;
    return read_exactly(file->fd, 0, header->size, header->bytes);
}

static int by_name_and_part(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    int order = strcmp(a->record->name, b->record->name);

    return order ? order : strcmp(a->part->name, b->part->name);
}

void checkpoint_sort_entries(shoal_checkpoint *checkpoint)
{
    qsort(checkpoint->entries, checkpoint->entry_count, sizeof(struct entry), by_name_and_part);
}

int checkpoint_index(shoal_checkpoint *file)
{
    const struct manifest *manifest = &file->manifest;

    if (!(file->entries = calloc(manifest->tensor_count + 1, sizeof(*file->entries))))
        return fail_no_heap();
    for (size_t i = 0; i < manifest->record_count; i++)
        for (size_t j = 0; j < manifest->records[i].part_count; j++)
            file->entries[file->entry_count++] =
                (struct entry){file, &manifest->records[i], &manifest->records[i].parts[j]};
    checkpoint_sort_entries(file);
    return 0;
}

/* Errors leave the path out. The caller closes `*file` even if this fails. */
static int load(int directory, const char *folder, const char *name, shoal_checkpoint **file)
{
    struct header header = {0};
    int rc;

    if (!(rc = checkpoint_attach(directory, folder, name, file)) &&
        !(rc = checkpoint_read_header(*file, &header)) &&
        !(rc = header_decode(header, (*file)->bytes - header.size, &(*file)->manifest)))
        rc = checkpoint_index(*file);
    free(header.bytes);
    return rc;
}

int lineage_read(int directory, const char *name, struct lineage *lineage)
{
    struct header header = {0};
    shoal_checkpoint *file;
    int rc;

    if (!(rc = checkpoint_attach(directory, NULL, name, &file)) &&
        !(rc = checkpoint_read_header(file, &header)))
        rc = header_decode_lineage(header, lineage);
    free(header.bytes);
    shoal_checkpoint_close(file);
    return rc;
}

static bool is_save(const struct lineage *lineage, struct checkpoint_ref save)
{
    return lineage->self.id == save.id && lineage->self.step == save.step;
}

/* A save gets its second name before it loses the first, so they are tried in that order. */
static int locate(int directory, struct checkpoint_ref save, struct file_name *name,
                  struct lineage *lineage)
{
    const struct file_name names[] = {checkpoint_file_name(save.step), base_file_name(save.id)};
    int rc = 0;

    for (size_t i = 0; i < ARRAY_SIZE(names); i++) {
        int status;

        /* Keeps the message about the first name, unless there is a second. */
        if (rc && faccessat(directory, names[i].text, F_OK, 0))
            return rc;
        *name = names[i];
        status = lineage_read(directory, name->text, lineage);
        if (!status && is_save(lineage, save))
            return 0;
        if (status && status != SHOAL_ERR_NOT_FOUND)
            rc = fail_within(status, "its base %s", name->text);
    }
    return rc ? rc
              : fail(SHOAL_ERR_CORRUPT,
                     "its base, save %016" PRIx64 " of step %" PRIu64 ", is missing", save.id,
                     save.step);
}

int lineage_find(int directory, struct checkpoint_ref save, struct lineage *lineage)
{
    struct file_name name;

    return locate(directory, save, &name, lineage);
}

static int open_base(shoal_checkpoint *file, int directory, const char *folder)
{
    struct checkpoint_ref wanted = file->manifest.lineage.bases[0];
    struct lineage lineage;
    struct file_name name;
    int rc;

    for (int attempt = 0; attempt < MAX_RESTARTS; attempt++) {
        shoal_checkpoint_close(file->base);
        file->base = NULL;
        if ((rc = locate(directory, wanted, &name, &lineage)))
            return rc;
        rc = load(directory, folder, name.text, &file->base);
        if (rc && rc != SHOAL_ERR_NOT_FOUND)
            return fail_within(rc, "its base %s", name.text);
        if (!rc && is_save(&file->base->manifest.lineage, wanted))
            return 0;
    }
    return fail(SHOAL_ERR_BUSY, "its base keeps changing");
}

static int check_fit(const shoal_checkpoint *file)
{
    const struct manifest *manifest = &file->manifest;
    const struct lineage *below = file->base ? &file->base->manifest.lineage : NULL;

    if (below && (below->base_count + 1 != manifest->lineage.base_count ||
                  memcmp(below->bases, manifest->lineage.bases + 1,
                         below->base_count * sizeof(*below->bases))))
        return fail(SHOAL_ERR_CORRUPT, "it and its base disagree about their chain");
    for (size_t i = 0; i < manifest->record_count; i++) {
        const struct record *record = &manifest->records[i], *earlier;

        if (!record->delta)
            continue;
        earlier = below ? checkpoint_find(file->base, record->name) : NULL;
        if (!earlier || strcmp(earlier->kind, record->kind))
            return fail(SHOAL_ERR_CORRUPT, "'%s' is a delta on something that no base has",
                        record->name);
    }
    return 0;
}

int checkpoint_open_bases(shoal_checkpoint *file, int directory, const char *folder)
{
    int rc = 0;

    for (; !rc && file; file = file->base)
        if (!file->manifest.lineage.base_count || !(rc = open_base(file, directory, folder)))
            rc = check_fit(file);
    return rc;
}

/* Whether the file is still under this name. */
static bool still_there(const shoal_checkpoint *file, int directory, const char *name)
{
    struct stat opened, named;

    if (fstatat(directory, name, &named, 0))
        return errno != ENOENT;
    return fstat(file->fd, &opened) || opened.st_ino == named.st_ino;
}

/*
 * SHOAL_ERR_NOT_FOUND if it is not there. SHOAL_ERR_STALE if a save removed or replaced it while it
 * was being opened, and so was free to remove its bases. The caller closes `*file` in any case.
 */
static int open_step(int directory, const char *folder, uint64_t step, shoal_checkpoint **file)
{
    struct file_name name = checkpoint_file_name(step);
    int rc = load(directory, folder, name.text, file);
    struct stat link;

    if (rc == SHOAL_ERR_NOT_FOUND) {
        if (fstatat(directory, name.text, &link, AT_SYMLINK_NOFOLLOW) || !S_ISLNK(link.st_mode))
            return fail(rc, "there is no checkpoint of step %" PRIu64 " in '%s'", step, folder);
        rc = fail(SHOAL_ERR_CORRUPT, "it is a link to nothing");
    } else if (!rc && (*file)->manifest.lineage.self.step != step) {
        step = (*file)->manifest.lineage.self.step;
        rc = fail(SHOAL_ERR_CORRUPT, "it holds step %" PRIu64 ", and should be called %s", step,
                  checkpoint_file_name(step).text);
    } else if (!rc && (rc = checkpoint_open_bases(*file, directory, folder)) &&
               !still_there(*file, directory, name.text)) {
        rc = SHOAL_ERR_STALE;
    }
    return rc ? fail_within(rc, "checkpoint '%s/%s'", folder, name.text) : 0;
}

static int find_highest(int directory, const char *folder, uint64_t limit, uint64_t *step)
{
    struct listing steps;
    size_t i = 0;
    int rc = directory_list_steps(directory, &steps);

    while (i < steps.count && steps.numbers[i] > limit)
        i++;
    if (i < steps.count)
        *step = steps.numbers[i];
    else if (!rc)
        rc = fail(SHOAL_ERR_NOT_FOUND, "there is none");
    free(steps.numbers);
    return rc ? fail_within(rc, "looking for a checkpoint in '%s'", folder) : 0;
}

/* Opens `*step`, or unless `exact` the highest up to it, and says which that was. */
static int open_up_to(int directory, const char *folder, bool exact, uint64_t *step,
                      shoal_checkpoint **checkpoint)
{
    uint64_t limit = *step;

    for (int attempt = 0; attempt < MAX_RESTARTS; attempt++) {
        shoal_checkpoint *file = NULL;
        int rc = exact ? 0 : find_highest(directory, folder, limit, step);

        if (rc)
            return rc;
        if (!(rc = open_step(directory, folder, *step, &file))) {
            *checkpoint = file;
            return 0;
        }
        shoal_checkpoint_close(file);
        if (rc != SHOAL_ERR_STALE && (exact || rc != SHOAL_ERR_NOT_FOUND))
            return rc;
    }
    return fail(SHOAL_ERR_BUSY, "the checkpoints in '%s' go faster than they can be opened",
                folder);
}

static int enter(const char *folder, int *directory)
{
    int rc = directory_check_path(folder);

    if (!rc && (rc = directory_open(folder, directory)))
        return fail_within(rc, "looking for a checkpoint in '%s'", folder);
    return rc;
}

int shoal_checkpoint_open(const char *directory, uint64_t step, shoal_checkpoint **checkpoint)
{
    int opened, rc;

    if (!checkpoint)
        return fail_null("checkpoint");
    if ((rc = enter(directory, &opened)))
        return rc;
    rc = open_up_to(opened, directory, step != SHOAL_NEWEST, &step, checkpoint);
    close(opened);
    return rc;
}

int checkpoint_open_usable(const char *directory, uint64_t step,
                           int (*use)(shoal_checkpoint *checkpoint, void *context), void *context,
                           shoal_checkpoint **checkpoint)
{
    uint32_t skipped = 0;
    char *damage = NULL;
    int opened, rc;

    if ((rc = enter(directory, &opened)))
        return rc;
    do {
        shoal_checkpoint *file = NULL;

        if (!(rc = open_up_to(opened, directory, false, &step, &file)) &&
            !(rc = use(file, context))) {
            file->skipped = skipped;
            file->damage = damage;
            *checkpoint = file;
            close(opened);
            return 0;
        }
        shoal_checkpoint_close(file);
        if (rc == SHOAL_ERR_CORRUPT && !skipped++ && !(damage = strdup(shoal_last_error())))
            rc = fail_no_heap();
    } while (rc == SHOAL_ERR_CORRUPT && step--);
    if (damage && (rc == SHOAL_ERR_CORRUPT || rc == SHOAL_ERR_NOT_FOUND))
        rc = fail(SHOAL_ERR_CORRUPT, "%s; and no older checkpoint is whole", damage);
    free(damage);
    close(opened);
    return rc;
}

static int verify_all(shoal_checkpoint *checkpoint, void *unused)
{
    (void)unused;
    return shoal_checkpoint_verify(checkpoint);
}

int shoal_checkpoint_open_whole(const char *directory, uint64_t step, shoal_checkpoint **checkpoint)
{
    if (!checkpoint)
        return fail_null("checkpoint");
    return checkpoint_open_usable(directory, step, verify_all, NULL, checkpoint);
}

int shoal_checkpoint_list(const char *directory, size_t room, uint64_t *steps, size_t *count)
{
    struct listing listing;
    int opened, rc;

    if (!count || (room && !steps))
        return fail_null("an output");
    if ((rc = enter(directory, &opened)))
        return rc;
    rc = directory_list_steps(opened, &listing);
    close(opened);
    if (rc)
        return fail_within(rc, "looking for checkpoints in '%s'", directory);
    for (size_t i = 0; i < listing.count && i < room; i++)
        steps[i] = listing.numbers[i];
    *count = listing.count;
    free(listing.numbers);
    return 0;
}
