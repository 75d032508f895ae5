#include "ipc/checkpoint/file/safetensors.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/tensor.h"

static const char *const dtype_codes[] = {
    [SHOAL_BOOL] = "BOOL",           [SHOAL_INT8] = "I8",
    [SHOAL_INT16] = "I16",           [SHOAL_INT32] = "I32",
    [SHOAL_INT64] = "I64",           [SHOAL_UINT8] = "U8",
    [SHOAL_UINT16] = "U16",          [SHOAL_UINT32] = "U32",
    [SHOAL_UINT64] = "U64",          [SHOAL_FLOAT16] = "F16",
    [SHOAL_BFLOAT16] = "BF16",       [SHOAL_FLOAT32] = "F32",
    [SHOAL_FLOAT64] = "F64",         [SHOAL_FLOAT8_E4M3FN] = "F8_E4M3",
    [SHOAL_FLOAT8_E5M2] = "F8_E5M2",
};

static shoal_dtype dtype_of(const char *code)
{
    for (size_t dtype = SHOAL_BOOL; dtype < ARRAY_SIZE(dtype_codes); dtype++)
        if (!strcmp(code, dtype_codes[dtype]))
            return (shoal_dtype)dtype;
    return 0;
}

int safetensors_measure(const void *start, uint64_t file_bytes, size_t *size)
{
    uint64_t length;

    if (file_bytes < LENGTH_BYTES)
        return fail(SHOAL_ERR_CORRUPT, "with %" PRIu64 " bytes, it is cut short in the header",
                    file_bytes);
    memcpy(&length, start, LENGTH_BYTES);
    if (length > MAX_HEADER_BYTES)
        return fail(SHOAL_ERR_CORRUPT,
                    "it is no safetensors file, or its header is damaged: its length is %" PRIu64,
                    length);
    if (LENGTH_BYTES + length > file_bytes)
        return fail(SHOAL_ERR_CORRUPT, "the header is cut short, or its length is damaged");
    *size = LENGTH_BYTES + length;
    return 0;
}

static int parse(const char *text, size_t size, size_t flags, const char *what, json_t **object)
{
    json_error_t error;
    json_t *parsed;

    /* Jansson gives most failures of malloc as bad syntax, which would pass for damage. */
    errno = 0;
    parsed = json_loadb(text, size, JSON_REJECT_DUPLICATES | flags, &error);
    if (!parsed && (errno == ENOMEM || json_error_code(&error) == json_error_out_of_memory))
        return fail_no_heap();
    if (!parsed && error.line > 1)
        return fail(SHOAL_ERR_CORRUPT, "cannot parse line %d of the %s: %s", error.line, what,
                    error.text);
    if (!parsed)
        return fail(SHOAL_ERR_CORRUPT, "cannot parse the %s: %s", what, error.text);
    if (!json_is_object(parsed)) {
        json_decref(parsed);
        return fail(SHOAL_ERR_CORRUPT, "the %s is not a JSON object", what);
    }
    *object = parsed;
    return 0;
}

int safetensors_parse_json(const char *text, size_t size, const char *what, json_t **object)
{
    return parse(text, size, 0, what, object);
}

int safetensors_parse_start(const char *text, size_t size, const char *what, json_t **object)
{
    return parse(text, size, JSON_DISABLE_EOF_CHECK, what, object);
}

static int widest_first(const void *left, const void *right)
{
    const struct file_tensor *a = *(struct file_tensor *const *)left;
    const struct file_tensor *b = *(struct file_tensor *const *)right;
    int order = (int)shoal_dtype_size(b->info.dtype) - (int)shoal_dtype_size(a->info.dtype);

    return order ? order : strcmp(a->key, b->key);
}

uint64_t safetensors_lay_out(struct file_tensor **tensors, size_t count)
{
    uint64_t end = 0;

    qsort(tensors, count, sizeof(struct file_tensor *), widest_first);
    for (size_t i = 0; i < count; i++) {
        tensors[i]->offset = end;
        end += tensors[i]->info.bytes;
    }
    return end;
}

/* An empty tensor shares its offset with the next one. */
static int by_offset(const void *left, const void *right)
{
    const struct file_tensor *a = *(struct file_tensor *const *)left;
    const struct file_tensor *b = *(struct file_tensor *const *)right;

    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->info.bytes > b->info.bytes) - (a->info.bytes < b->info.bytes);
}

int safetensors_check_layout(struct file_tensor **tensors, size_t count, uint64_t data_bytes)
{
    uint64_t end = 0;

    qsort(tensors, count, sizeof(struct file_tensor *), by_offset);
    for (size_t i = 0; i < count; i++) {
        const struct file_tensor *tensor = tensors[i];

        if (tensor->offset < end)
            return fail(SHOAL_ERR_CORRUPT, "tensor '%s' overlaps tensor '%s'", tensor->key,
                        tensors[i - 1]->key);
        if (tensor->offset > end)
            return fail(SHOAL_ERR_CORRUPT, "there is a hole before tensor '%s'", tensor->key);
        if (tensor->info.bytes > data_bytes - end)
            return fail(SHOAL_ERR_CORRUPT, "the file is cut short in tensor '%s'", tensor->key);
        end += tensor->info.bytes;
    }
    if (end < data_bytes)
        return fail(SHOAL_ERR_CORRUPT, "%" PRIu64 " stray bytes follow the last tensor",
                    data_bytes - end);
    return 0;
}

json_t *safetensors_entry(const struct file_tensor *tensor)
{
    uint64_t end = tensor->offset + tensor->info.bytes;
    json_t *shape = json_array();

    for (int i = 0; i < tensor->info.ndim; i++) {
        if (json_array_append_new(shape, json_integer(tensor->info.shape[i]))) {
            json_decref(shape);
            return NULL;
        }
    }
    return json_pack("{s:s, s:o, s:[I,I]}", "dtype", dtype_codes[tensor->info.dtype], "shape",
                     shape, "data_offsets", (json_int_t)tensor->offset, (json_int_t)end);
}

static bool parse_shape(const json_t *shape, shoal_tensor_info *info)
{
    if (!json_is_array(shape))
        return false;
    info->ndim = (int)json_array_size(shape);
    for (int i = 0; i < info->ndim; i++) {
        const json_t *size = json_array_get(shape, (size_t)i);

        if (!json_is_integer(size))
            return false;
        info->shape[i] = json_integer_value(size);
    }
    return true;
}

/* Not with json_unpack(), which allocates, and so can fail on what is whole. */
int safetensors_parse_entry(json_t *entry, struct file_tensor *tensor)
{
    const char *code = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const json_t *first = json_array_get(offsets, 0), *second = json_array_get(offsets, 1);
    json_int_t begin = json_integer_value(first), end = json_integer_value(second);
    shoal_tensor_info *info = &tensor->info;
    uint64_t bytes;

    if (!code || !shape || json_array_size(offsets) != 2 || !json_is_integer(first) ||
        !json_is_integer(second))
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' lacks a dtype, a shape or offsets",
                    tensor->key);
    if (!(info->dtype = dtype_of(code)))
        return fail(SHOAL_ERR_DTYPE, "tensor '%s' has the dtype '%s', which Shoal %s lacks",
                    tensor->key, code, shoal_version());
    if (json_array_size(shape) > SHOAL_MAX_DIMS)
        return fail(SHOAL_ERR_LIMIT, "tensor '%s' has over %d dimensions", tensor->key,
                    SHOAL_MAX_DIMS);
    if (!parse_shape(shape, info) || tensor_measure(info->dtype, info->ndim, info->shape, &bytes))
        return fail(SHOAL_ERR_CORRUPT, "tensor '%s' has an impossible shape", tensor->key);
    if (begin < 0 || end < begin || (uint64_t)(end - begin) != bytes)
        return fail(SHOAL_ERR_CORRUPT,
                    "tensor '%s' takes %" PRIu64 " bytes, but its offsets are %lld and %lld",
                    tensor->key, bytes, begin, end);
    info->bytes = bytes;
    tensor->offset = (uint64_t)begin;
    return 0;
}
