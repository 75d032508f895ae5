/*
 * Opening by path: one safetensors file, whoever wrote it, or a sharded set. A set's index is JSON
 * whose "weight_map" gives each tensor's file, and it is opened as a file with no tensors of its
 * own, whose entries lie in its shards.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ipc/checkpoint/file/directory.h"
#include "ipc/checkpoint/file/open.h"
#include "shm/base/json.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static int add_tensor(struct manifest *manifest, const char *key, json_t *entry)
{
    struct record *record = manifest_add_record(manifest, key, "variable");
    struct part *part = record ? record_add_part(record, "") : NULL;

    if (!part)
        return fail_no_heap();
    free(part->tensor.key); /* which is escaped, as a foreign key is not */
    if (!(part->tensor.key = strdup(key)))
        return fail_no_heap();
    return safetensors_parse_entry(entry, &part->tensor);
}

/* What is not a string, such as an index's "total_size", is given as JSON text. */
static int add_metadata(struct manifest *manifest, json_t *metadata)
{
    int rc = 0;

    for (void *at = json_object_iter(metadata); !rc && at;
         at = json_object_iter_next(metadata, at)) {
        const json_t *value = json_object_iter_value(at);
        char *text = json_is_string(value) ? strdup(json_string_value(value))
                                           : dump_json(value, JSON_COMPACT | JSON_ENCODE_ANY);

        rc =
            text ? manifest_add_metadata(manifest, json_object_iter_key(at), text) : fail_no_heap();
        free(text);
    }
    return rc;
}

static int decode_foreign(shoal_checkpoint *file, struct header header)
{
    struct manifest *manifest = &file->manifest;
    json_t *root, *metadata;
    int rc = safetensors_parse_json(header.bytes + LENGTH_BYTES, header.size - LENGTH_BYTES,
                                    "header", &root);

    if (rc)
        return rc;
    file->foreign = true;
    metadata = json_object_get(root, METADATA_KEY);
    /* Or one flipped bit would turn a checkpoint into a file that nobody verifies. */
    if (json_object_get(metadata, MANIFEST_KEY) || json_object_get(metadata, CHECKSUM_KEY))
        rc = fail(SHOAL_ERR_CORRUPT, "the header is damaged, or another program wrote it and kept "
                                     "the metadata '" MANIFEST_KEY "' or '" CHECKSUM_KEY "'");
    for (void *at = json_object_iter(root); !rc && at; at = json_object_iter_next(root, at))
        if (strcmp(json_object_iter_key(at), METADATA_KEY))
            rc = add_tensor(manifest, json_object_iter_key(at), json_object_iter_value(at));
    if (!rc)
        rc = add_metadata(manifest, metadata);
    json_decref(root);
    if (rc || (rc = manifest_sort_records(manifest)) || (rc = manifest_list_tensors(manifest)))
        return rc;
    return safetensors_check_layout(manifest->tensors, manifest->tensor_count,
                                    file->bytes - header.size);
}

static int decode(shoal_checkpoint *file)
{
    struct header header;
    int rc = checkpoint_read_header(file, &header);

    if (!rc && header_is_signed(header))
        rc = header_decode(header, file->bytes - header.size, &file->manifest);
    else if (!rc)
        rc = decode_foreign(file, header);
    free(header.bytes);
    return rc;
}

/* Links are followed: a cache of downloaded models is made of them. */
static bool stays_inside(const char *name)
{
    return *name && *name != '/' && strcmp(name, "..") && fnmatch("../*", name, 0) &&
           fnmatch("*/../*", name, 0) && fnmatch("*/..", name, 0);
}

/* A set that is being opened. */
struct set {
    shoal_checkpoint *index;
    const char *folder;
    json_t *numbers; /* of the shards so far, by name */
    shoal_checkpoint **shards;
};

static int find_shard(struct set *set, const char *name, shoal_checkpoint **shard)
{
    const json_t *known = json_object_get(set->numbers, name);
    size_t count = json_object_size(set->numbers);
    shoal_checkpoint **link = count ? &set->shards[count - 1]->shard : &set->index->shard;
    char *path;
    int rc;

    if (known) {
        *shard = set->shards[json_integer_value(known)];
        return 0;
    }
    if (!stays_inside(name))
        return fail(SHOAL_ERR_CORRUPT, "the shard '%s' is outside the index's folder", name);
    if (json_object_set_new(set->numbers, name, json_integer((json_int_t)count)) ||
        asprintf(&path, "%s/%s", set->folder, name) < 0)
        return fail_no_heap();
    if (!(rc = checkpoint_attach(AT_FDCWD, NULL, path, link)) && !(rc = decode(*link)) &&
        (*link)->manifest.lineage.base_count)
        rc = fail(SHOAL_ERR_CORRUPT, "it is a delta");
    free(path);
    *shard = set->shards[count] = *link;
    /* The set is there, and is incomplete. */
    if (rc == SHOAL_ERR_NOT_FOUND)
        rc = SHOAL_ERR_CORRUPT;
    return rc ? fail_within(rc, "shard '%s'", name) : 0;
}

static int add_entry(struct set *set, const char *key, const char *file)
{
    const struct record *record;
    shoal_checkpoint *shard;
    int rc;

    if (!file)
        return fail(SHOAL_ERR_CORRUPT, "the index names no file for tensor '%s'", key);
    if ((rc = find_shard(set, file, &shard)))
        return rc;
    if (!(record = checkpoint_find(shard, key)) || record->part_count != 1)
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' is not in shard '%s', where the index puts it",
                    key, file);
    set->index->entries[set->index->entry_count++] = (struct entry){shard, record, record->parts};
    return 0;
}

static int open_shards(shoal_checkpoint *index, const char *folder, json_t *map)
{
    size_t room = json_object_size(map) + 1;
    struct set set = {index, folder, json_object(), calloc(room, sizeof(shoal_checkpoint *))};
    int rc = 0;

    if (!json_is_object(map))
        rc = fail(SHOAL_ERR_CORRUPT, "the index has no 'weight_map'");
    else if (!set.numbers || !set.shards || !(index->entries = calloc(room, sizeof(struct entry))))
        rc = fail_no_heap();
    for (void *at = json_object_iter(map); !rc && at; at = json_object_iter_next(map, at))
        rc = add_entry(&set, json_object_iter_key(at),
                       json_string_value(json_object_iter_value(at)));
    if (!rc)
        checkpoint_sort_entries(index);
    json_decref(set.numbers);
    free(set.shards);
    return rc;
}

static int open_set(shoal_checkpoint *index, const char *folder)
{
    json_t *root = NULL;
    size_t start;
    char *text;
    int rc;

    if (index->bytes > MAX_HEADER_BYTES)
        return fail(SHOAL_ERR_LIMIT, "an index has at most %s", size_text(MAX_HEADER_BYTES).text);
    if (!(text = calloc(index->bytes + 1, 1)))
        return fail_no_heap();
    index->foreign = true;
    rc = read_exactly(index->fd, 0, index->bytes, text);
    start = strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) ? 0 : strlen(BYTE_ORDER_MARK);
    if (!rc && !(rc = safetensors_parse_json(text + start, index->bytes - start, "index", &root)) &&
        !(rc = add_metadata(&index->manifest, json_object_get(root, "metadata"))))
        rc = open_shards(index, folder, json_object_get(root, "weight_map"));
    index->bytes = 0;
    json_decref(root);
    free(text);
    return rc;
}

static int open_single(shoal_checkpoint *file, const char *folder)
{
    int directory = -1;
    int rc;

    if ((rc = decode(file)) || (rc = checkpoint_index(file)) ||
        (file->manifest.lineage.base_count && (rc = directory_open(folder, &directory))))
        return rc;
    rc = checkpoint_open_bases(file, directory, folder);
    if (directory >= 0)
        close(directory);
    return rc;
}

static int open_path(const char *path, shoal_checkpoint **file)
{
    char *copy = strdup(path);
    int rc = copy ? checkpoint_attach(AT_FDCWD, NULL, path, file) : fail_no_heap();

    if (!rc)
        rc = (fnmatch("*.json", path, FNM_CASEFOLD) ? open_single : open_set)(*file, dirname(copy));
    free(copy);
    return rc ? fail_within(rc, "file '%s'", path) : 0;
}

static int is_index(const struct dirent *entry)
{
    return !fnmatch("*.safetensors.index.json", entry->d_name, FNM_PERIOD);
}

static int is_single(const struct dirent *entry)
{
    return !fnmatch("*.safetensors", entry->d_name, FNM_PERIOD);
}

static int open_only(const char *folder, int (*wanted)(const struct dirent *),
                     shoal_checkpoint **file, bool *found)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, wanted, alphasort);
    char *path;
    int rc;

    *found = count != 0;
    if (count < 0)
        return fail_errno(errno, "cannot list '%s'", folder);
    if (!count) {
        rc = fail(SHOAL_ERR_NOT_FOUND, "there is no .safetensors file in '%s'", folder);
    } else if (count > 1) {
        rc = fail(SHOAL_ERR_INVALID, "'%s' has both %s and %s; name the one to open", folder,
                  entries[0]->d_name, entries[1]->d_name);
    } else if (asprintf(&path, "%s/%s", folder, entries[0]->d_name) < 0) {
        rc = fail_no_heap();
    } else {
        rc = open_path(path, file);
        free(path);
    }
    while (count--)
        free(entries[count]);
    free(entries);
    return rc;
}

int shoal_checkpoint_open_file(const char *path, shoal_checkpoint **checkpoint)
{
    shoal_checkpoint *file = NULL;
    struct stat status;
    bool found;
    int rc;

    if (!path || !checkpoint)
        return fail_null("the path or the output");
    if (stat(path, &status) || !S_ISDIR(status.st_mode))
        rc = open_path(path, &file);
    else if ((rc = open_only(path, is_index, &file, &found)) && !found)
        rc = open_only(path, is_single, &file, &found);
    if (rc)
        shoal_checkpoint_close(file);
    else
        *checkpoint = file;
    return rc;
}
