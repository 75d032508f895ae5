#include "ipc/checkpoint/header.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/hash.h"

#define FORMAT_VERSION 1

#define FORMAT_KEY "shoal.format"
#define STEP_KEY "shoal.step"
#define OBJECTS_KEY "shoal.objects"
#define USER_PREFIX "user."

#define CHECKSUM_FORMAT "%016" PRIx64

struct checksum_text {
    char text[CHECKSUM_DIGITS + 1];
};

static struct checksum_text checksum_text(uint64_t checksum)
{
    struct checksum_text out;

    snprintf(out.text, sizeof(out.text), CHECKSUM_FORMAT, checksum);
    return out;
}

/* The bytes before the checksum seed the hash of those after it. */
static struct checksum_text header_checksum(struct header header)
{
    return checksum_text(hash_bytes(header.bytes + HEADER_LEAD_BYTES,
                                    header.size - HEADER_LEAD_BYTES,
                                    hash_bytes(header.bytes, CHECKSUM_OFFSET, 0)));
}

/* Jansson's setters take a NULL object or value as a failure, so one test covers a whole step. */
static int encode_record(const struct record *record, json_t *objects)
{
    json_t *parts = json_object();
    char *name = percent_encode(record->name);
    int failed = 0;

    for (size_t i = 0; i < record->part_count; i++)
        failed |=
            json_object_set_new(parts, record->parts[i].name,
                                json_string(checksum_text(record->parts[i].tensor.checksum).text));
    failed |= json_object_set_new(objects, name,
                                  json_pack("{s:s, s:o}", "kind", record->kind, "parts", parts));
    free(name);
    return failed;
}

/* safetensors allows only strings as metadata, so this is JSON within JSON. */
static json_t *encode_records(const struct manifest *manifest)
{
    json_t *objects = json_object();
    json_t *string;
    char *text;
    int failed = 0;

    for (size_t i = 0; !failed && i < manifest->record_count; i++)
        failed = encode_record(&manifest->records[i], objects);
    text = failed ? NULL : json_dumps(objects, JSON_COMPACT | JSON_SORT_KEYS);
    string = json_string(text);
    free(text);
    json_decref(objects);
    return string;
}

static int encode_pair(shoal_metadata pair, json_t *metadata)
{
    char *key = percent_encode(pair.key);
    char *value = percent_encode(pair.value);
    json_t *prefixed = json_pack("s+", USER_PREFIX, key);
    int rc = 0;

    if (json_object_get(metadata, json_string_value(prefixed)))
        rc = fail(SHOAL_ERR_INVALID, "the metadata has the key '%s' twice", pair.key);
    else if (json_object_set_new(metadata, json_string_value(prefixed), json_string(value)))
        rc = fail_no_heap();
    json_decref(prefixed);
    free(value);
    free(key);
    return rc;
}

static int encode_manifest(const struct manifest *manifest, json_t *root)
{
    json_t *metadata =
        json_pack("{s:s, s:o, s:o, s:o}", CHECKSUM_KEY, checksum_text(0).text, FORMAT_KEY,
                  json_sprintf("%d", FORMAT_VERSION), STEP_KEY,
                  json_sprintf("%" PRIu64, manifest->step), OBJECTS_KEY, encode_records(manifest));
    int rc;

    if (json_object_set_new(root, METADATA_KEY, metadata))
        return fail_no_heap();
    for (size_t i = 0; i < manifest->metadata_count; i++)
        if ((rc = encode_pair(manifest->metadata[i], metadata)))
            return rc;
    for (size_t i = 0; i < manifest->tensor_count; i++)
        if (json_object_set_new(root, manifest->tensors[i]->key,
                                safetensors_entry(manifest->tensors[i])))
            return fail_no_heap();
    return 0;
}

static int frame(const char *json, size_t alignment, struct header *header)
{
    size_t json_bytes = strlen(json);
    size_t size = align_up(LENGTH_BYTES + json_bytes, alignment);
    uint64_t length = size - LENGTH_BYTES;
    char *bytes;

    if (length > MAX_HEADER_BYTES)
        return fail(SHOAL_ERR_LIMIT,
                    "too many objects: the header would take %s, and safetensors allows %s",
                    size_text(length).text, size_text(MAX_HEADER_BYTES).text);
    if (!(bytes = malloc(size)))
        return fail_no_heap();
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(mempcpy(bytes + LENGTH_BYTES, json, json_bytes), ' ', length - json_bytes);
    *header = (struct header){bytes, size};
    memcpy(bytes + CHECKSUM_OFFSET, header_checksum(*header).text, CHECKSUM_DIGITS);
    return 0;
}

int header_encode(const struct manifest *manifest, size_t alignment, struct header *header)
{
    json_t *root = json_object();
    char *json = NULL;
    int rc = encode_manifest(manifest, root);

    if (!rc) {
        json = json_dumps(root, JSON_COMPACT);
        rc = json ? frame(json, alignment, header) : fail_no_heap();
    }
    free(json);
    json_decref(root);
    return rc;
}

int header_measure(const char *lead, uint64_t file_bytes, size_t *size)
{
    uint64_t length;

    if (file_bytes < HEADER_LEAD_BYTES)
        return fail(SHOAL_ERR_CORRUPT,
                    "with %" PRIu64 " bytes, it is cut short in the header or is no checkpoint",
                    file_bytes);
    if (memcmp(lead + LENGTH_BYTES, HEADER_SIGNATURE, CHECKSUM_OFFSET - LENGTH_BYTES))
        return fail(SHOAL_ERR_CORRUPT, "Shoal did not write it, or its header is damaged");
    memcpy(&length, lead, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES || LENGTH_BYTES + length < HEADER_LEAD_BYTES)
        return fail(SHOAL_ERR_CORRUPT, "the header is damaged: its length is %" PRIu64, length);
    if (LENGTH_BYTES + length > file_bytes)
        return fail(SHOAL_ERR_CORRUPT, "the header is cut short, or its length is damaged");
    *size = LENGTH_BYTES + length;
    return 0;
}

static int decode_number(const json_t *object, const char *key, int base, uint64_t *number)
{
    const char *text = json_string_value(json_object_get(object, key));

    if (!text || !*text || text[strspn(text, base == 16 ? "0123456789abcdef" : "0123456789")])
        return fail(SHOAL_ERR_CORRUPT, "the header has no number for '%s'", key);
    *number = strtoull(text, NULL, base);
    return 0;
}

static int decode_parts(const json_t *root, json_t *parts, struct record *record)
{
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at)) {
        struct part *part = record_add_part(record, json_object_iter_key(at));
        int rc;

        if (!part)
            return fail_no_heap();
        if ((rc = decode_number(parts, part->name, 16, &part->tensor.checksum)) ||
            (rc = safetensors_parse_entry(json_object_get(root, part->tensor.key), &part->tensor)))
            return rc;
    }
    return 0;
}

static int decode_record(const json_t *root, const char *key, json_t *object,
                         struct manifest *manifest)
{
    struct record *record;
    const char *kind;
    json_t *parts;
    char *name;

    if (json_unpack(object, "{s:s, s:o}", "kind", &kind, "parts", &parts))
        return fail(SHOAL_ERR_CORRUPT, "object '%s' lacks a kind or parts", key);
    name = percent_decode(key);
    record = name ? manifest_add_record(manifest, name, kind) : NULL;
    free(name);
    if (!record)
        return fail_no_heap();
    if (!*record->name || strlen(record->name) > SHOAL_MAX_NAME)
        return fail(SHOAL_ERR_CORRUPT, "an object's name is empty or too long");
    return decode_parts(root, parts, record);
}

static int decode_records(const json_t *root, const char *text, struct manifest *manifest)
{
    json_t *objects = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    const char *key;
    json_t *object;
    int rc = 0;

    if (!json_is_object(objects))
        rc = fail(SHOAL_ERR_CORRUPT, "the header has no list of objects");
    json_object_foreach(objects, key,
                        object) if ((rc = decode_record(root, key, object, manifest))) break;
    json_decref(objects);
    return rc;
}

static int decode_pair(const char *encoded_key, const json_t *string, struct manifest *manifest)
{
    char *key, *value;
    int rc;

    if (!json_is_string(string))
        return fail(SHOAL_ERR_CORRUPT, "the metadata '%s' is not a string", encoded_key);
    key = percent_decode(encoded_key);
    value = percent_decode(json_string_value(string));
    rc = key && value ? manifest_add_metadata(manifest, key, value) : fail_no_heap();
    free(value);
    free(key);
    return rc;
}

static int decode_manifest(const json_t *root, struct manifest *manifest)
{
    json_t *metadata = json_object_get(root, METADATA_KEY);
    const char *objects = json_string_value(json_object_get(metadata, OBJECTS_KEY));
    uint64_t version;
    const char *key;
    json_t *value;
    int rc;

    if ((rc = decode_number(metadata, FORMAT_KEY, 10, &version)))
        return rc;
    if (version != FORMAT_VERSION)
        return fail(SHOAL_ERR_VERSION,
                    "it has format %" PRIu64 ", and Shoal %s reads format %d; use a newer Shoal",
                    version, shoal_version(), FORMAT_VERSION);
    if ((rc = decode_number(metadata, STEP_KEY, 10, &manifest->step)) ||
        (rc = decode_records(root, objects, manifest)) || (rc = manifest_list_tensors(manifest)))
        return rc;
    if (manifest->tensor_count != json_object_size(root) - 1)
        return fail(SHOAL_ERR_CORRUPT, "the header's tensors are not those of its objects");
    json_object_foreach(metadata, key, value) if (!strncmp(key, USER_PREFIX, strlen(USER_PREFIX)) &&
                                                  (rc = decode_pair(key + strlen(USER_PREFIX),
                                                                    value, manifest))) return rc;
    return 0;
}

int header_decode(struct header header, uint64_t data_bytes, struct manifest *manifest)
{
    json_error_t error;
    json_t *root;
    int rc;

    if (memcmp(header.bytes + CHECKSUM_OFFSET, header_checksum(header).text, CHECKSUM_DIGITS))
        return fail(SHOAL_ERR_CORRUPT, "the header is damaged: its checksum does not match");
    root = json_loadb(header.bytes + LENGTH_BYTES, header.size - LENGTH_BYTES,
                      JSON_REJECT_DUPLICATES, &error);
    if (!root)
        return fail(SHOAL_ERR_CORRUPT, "cannot parse the header: %s", error.text);
    rc = decode_manifest(root, manifest);
    json_decref(root);
    if (rc)
        return rc;
    return safetensors_check_layout(manifest->tensors, manifest->tensor_count, data_bytes);
}
