#include "ipc/checkpoint/file/header.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "shm/base/hash.h"
#include "shm/base/json.h"

/* docs/checkpoints.md says what raises it. Every earlier one stays readable. */
#define FORMAT_VERSION 1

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

void header_seal(struct header header)
{
    memcpy(header.bytes + CHECKSUM_OFFSET, header_checksum(header).text, CHECKSUM_DIGITS);
}

/* Jansson's setters take a NULL object or value as a failure, so one test covers a whole step. */
static int encode_record(const struct record *record, json_t *objects)
{
    json_t *parts = json_object();
    char *name = percent_encode(record->name);
    int failed = 0;

    for (size_t i = 0; i < record->part_count; i++) {
        char *part = percent_encode(record->parts[i].name);

        failed |= json_object_set_new(
            parts, part, json_string(checksum_text(record->parts[i].tensor.checksum).text));
        free(part);
    }
    failed |= json_object_set_new(objects, name,
                                  json_pack("{s:s, s:o*, s:o}", "kind", record->kind, "delta",
                                            record->delta ? json_true() : NULL, "parts", parts));
    free(name);
    return failed;
}

/* safetensors allows only strings as metadata, so this is JSON within JSON. */
static json_t *encode_manifest(const struct manifest *manifest)
{
    const struct lineage *lineage = &manifest->lineage;
    json_t *bases = json_array(), *objects = json_object();
    json_t *whole, *string;
    char *text;
    int failed = 0;

    for (size_t i = 0; i < lineage->base_count; i++)
        failed |= json_array_append_new(bases, json_pack("{s:I, s:s}", "step",
                                                         (json_int_t)lineage->bases[i].step, "id",
                                                         checksum_text(lineage->bases[i].id).text));
    for (size_t i = 0; !failed && i < manifest->record_count; i++)
        failed = encode_record(&manifest->records[i], objects);
    whole = json_pack("{s:i, s:I, s:s, s:I, s:o, s:o}", "format", FORMAT_VERSION, "step",
                      (json_int_t)lineage->self.step, "id", checksum_text(lineage->self.id).text,
                      "time", (json_int_t)lineage->time, "bases", bases, "objects", objects);
    text = failed ? NULL : dump_json(whole, JSON_COMPACT);
    string = json_string(text);
    free(text);
    json_decref(whole);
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

static bool is_name(const char *name)
{
    return *name && strlen(name) <= SHOAL_MAX_NAME;
}

/* What could be written, but not read again. */
static int check_names(const struct manifest *manifest)
{
    json_t *seen = json_object();
    int rc = 0;

    for (size_t i = 0; !rc && i < manifest->record_count; i++) {
        const char *name = manifest->records[i].name;

        if (!is_name(name))
            rc = fail(SHOAL_ERR_INVALID, "a name has 1 to %d bytes, unlike '%s'", SHOAL_MAX_NAME,
                      name);
        else if (json_object_get(seen, name))
            rc = fail(SHOAL_ERR_INVALID, "two things to save are called '%s'", name);
        else if (json_object_set_new_nocheck(seen, name, json_null()))
            rc = fail_no_heap();
    }
    json_decref(seen);
    return rc;
}

static int encode_root(const struct manifest *manifest, json_t *root)
{
    json_t *metadata = json_pack("{s:s, s:o}", CHECKSUM_KEY, checksum_text(0).text, MANIFEST_KEY,
                                 encode_manifest(manifest));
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
    if (json_object_size(root) != manifest->tensor_count + 1)
        return fail(SHOAL_ERR_INVALID, "two tensors have the same name");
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
                    "too many tensors: the header would take %s, and safetensors allows %s",
                    size_text(length).text, size_text(MAX_HEADER_BYTES).text);
    if (!(bytes = aligned_alloc(alignment, size)))
        return fail_no_heap();
    memcpy(bytes, &length, LENGTH_BYTES);
    memset(mempcpy(bytes + LENGTH_BYTES, json, json_bytes), ' ', length - json_bytes);
    *header = (struct header){bytes, size};
    header_seal(*header);
    return 0;
}

int header_encode(const struct manifest *manifest, size_t alignment, struct header *header)
{
    json_t *root = json_object();
    char *json = NULL;
    int rc = check_names(manifest);

    if (!rc && !(rc = encode_root(manifest, root))) {
        json = dump_json(root, JSON_COMPACT);
        rc = json ? frame(json, alignment, header) : fail_no_heap();
    }
    free(json);
    json_decref(root);
    return rc;
}

int header_measure(const struct manifest *manifest, size_t alignment, size_t *size)
{
    struct header header;
    int rc = header_encode(manifest, alignment, &header);

    if (rc)
        return rc;
    free(header.bytes);
    *size = header.size;
    return 0;
}

bool header_is_signed(struct header header)
{
    return header.size >= HEADER_LEAD_BYTES &&
           !memcmp(header.bytes + LENGTH_BYTES, HEADER_SIGNATURE, CHECKSUM_OFFSET - LENGTH_BYTES);
}

static int verify(struct header header)
{
    if (!header_is_signed(header))
        return fail(SHOAL_ERR_CORRUPT, "Shoal did not write it, or its header is damaged");
    if (memcmp(header.bytes + CHECKSUM_OFFSET, header_checksum(header).text, CHECKSUM_DIGITS))
        return fail(SHOAL_ERR_CORRUPT,
                    "the header, with the manifest, is damaged: its checksum does not match");
    return 0;
}

static bool decode_checksum(const char *text, uint64_t *checksum)
{
    if (!text)
        return false;
    *checksum = strtoull(text, NULL, 16);
    return !strcmp(text, checksum_text(*checksum).text);
}

/* Not with json_unpack(), which allocates, and so can fail on what is whole. */
static bool decode_integer(const json_t *object, const char *key, json_int_t *value)
{
    const json_t *integer = json_object_get(object, key);

    *value = json_integer_value(integer);
    return json_is_integer(integer);
}

static bool decode_ref(json_t *object, struct checkpoint_ref *ref)
{
    const char *id = json_string_value(json_object_get(object, "id"));
    json_int_t step;

    if (!decode_integer(object, "step", &step) || step < 0)
        return false;
    ref->step = (uint64_t)step;
    return decode_checksum(id, &ref->id) && ref->id;
}

static int decode_lineage(json_t *whole, struct lineage *lineage)
{
    const json_t *bases = json_object_get(whole, "bases");
    json_int_t version, time;

    if (!decode_integer(whole, "format", &version))
        return fail(SHOAL_ERR_CORRUPT, "the manifest has no format");
    if (version != FORMAT_VERSION)
        return fail(SHOAL_ERR_VERSION,
                    "it has format %lld, and Shoal %s reads format %d; use a newer Shoal", version,
                    shoal_version(), FORMAT_VERSION);
    if (!decode_ref(whole, &lineage->self) || !decode_integer(whole, "time", &time) ||
        !json_is_array(bases))
        return fail(SHOAL_ERR_CORRUPT, "the manifest lacks a step, an id, a time or its bases");
    if (json_array_size(bases) > ARRAY_SIZE(lineage->bases))
        return fail(SHOAL_ERR_CORRUPT, "the manifest has a chain of over %d files",
                    SHOAL_MAX_CHAIN);
    lineage->time = (uint64_t)time;
    lineage->base_count = json_array_size(bases);
    for (size_t i = 0; i < lineage->base_count; i++)
        if (!decode_ref(json_array_get(bases, i), &lineage->bases[i]) ||
            lineage->bases[i].step >= (i ? lineage->bases[i - 1] : lineage->self).step)
            return fail(SHOAL_ERR_CORRUPT, "the manifest's bases are not ever earlier saves");
    return 0;
}

static int parse_manifest(const json_t *metadata, json_t **whole)
{
    const char *text = json_string_value(json_object_get(metadata, MANIFEST_KEY));

    if (!text)
        return fail(SHOAL_ERR_CORRUPT, "the header has no manifest");
    return safetensors_parse_json(text, strlen(text), "manifest", whole);
}

int header_decode_lineage(struct header header, struct lineage *lineage)
{
    const size_t start = LENGTH_BYTES + strlen("{\"" METADATA_KEY "\":");
    json_t *metadata, *whole = NULL;
    int rc = verify(header);

    if (rc || (rc = safetensors_parse_start(header.bytes + start, header.size - start, "header",
                                            &metadata)))
        return rc;
    if (!(rc = parse_manifest(metadata, &whole)))
        rc = decode_lineage(whole, lineage);
    json_decref(whole);
    json_decref(metadata);
    return rc;
}

static int decode_parts(const json_t *root, json_t *parts, struct record *record)
{
    for (void *at = json_object_iter(parts); at; at = json_object_iter_next(parts, at)) {
        const char *key = json_object_iter_key(at);
        char *name = percent_decode(key);
        struct part *part = name ? record_add_part(record, name) : NULL;
        int rc;

        free(name);
        if (!part)
            return fail_no_heap();
        if (!decode_checksum(json_string_value(json_object_iter_value(at)), &part->tensor.checksum))
            return fail(SHOAL_ERR_CORRUPT, "tensor '%s' has no checksum", part->tensor.key);
        if ((rc = safetensors_parse_entry(json_object_get(root, part->tensor.key), &part->tensor)))
            return rc;
    }
    return 0;
}

static int decode_record(const json_t *root, const char *key, json_t *object,
                         struct manifest *manifest)
{
    const char *kind = json_string_value(json_object_get(object, "kind"));
    const json_t *delta = json_object_get(object, "delta");
    json_t *parts = json_object_get(object, "parts");
    struct record *record;
    char *name;

    if (!kind || (delta && !json_is_boolean(delta)) || !json_is_object(parts))
        return fail(SHOAL_ERR_CORRUPT, "object '%s' lacks a kind or parts", key);
    name = percent_decode(key);
    record = name ? manifest_add_record(manifest, name, kind) : NULL;
    free(name);
    if (!record)
        return fail_no_heap();
    if (!is_name(record->name))
        return fail(SHOAL_ERR_CORRUPT, "an object's name is empty or too long");
    record->delta = json_is_true(delta);
    return decode_parts(root, parts, record);
}

static int decode_records(const json_t *root, json_t *objects, struct manifest *manifest)
{
    int rc = 0;

    if (!json_is_object(objects))
        return fail(SHOAL_ERR_CORRUPT, "the manifest has no list of objects");
    for (void *at = json_object_iter(objects); !rc && at; at = json_object_iter_next(objects, at))
        rc = decode_record(root, json_object_iter_key(at), json_object_iter_value(at), manifest);
    if (rc || (rc = manifest_sort_records(manifest)) || (rc = manifest_list_tensors(manifest)))
        return rc;
    if (manifest->tensor_count != json_object_size(root) - 1)
        return fail(SHOAL_ERR_CORRUPT, "the header's tensors are not those of its objects");
    return 0;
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

static int decode_root(const json_t *root, struct manifest *manifest)
{
    json_t *metadata = json_object_get(root, METADATA_KEY);
    json_t *whole = NULL;
    int rc;

    if (!(rc = parse_manifest(metadata, &whole)) &&
        !(rc = decode_lineage(whole, &manifest->lineage)))
        rc = decode_records(root, json_object_get(whole, "objects"), manifest);
    json_decref(whole);
    for (void *at = json_object_iter(metadata); !rc && at;
         at = json_object_iter_next(metadata, at)) {
        const char *key = json_object_iter_key(at);

        if (!strncmp(key, USER_PREFIX, strlen(USER_PREFIX)))
            rc = decode_pair(key + strlen(USER_PREFIX), json_object_iter_value(at), manifest);
    }
    return rc;
}

int header_decode(struct header header, uint64_t data_bytes, struct manifest *manifest)
{
    json_t *root;
    int rc;

    if ((rc = verify(header)) ||
        (rc = safetensors_parse_json(header.bytes + LENGTH_BYTES, header.size - LENGTH_BYTES,
                                     "header", &root)))
        return rc;
    rc = decode_root(root, manifest);
    json_decref(root);
    if (rc)
        return rc;
    return safetensors_check_layout(manifest->tensors, manifest->tensor_count, data_bytes);
}
