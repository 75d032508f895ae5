/*
 * The safetensors container:
 *
 *     the header's length in 8 bytes, little-endian | the header, a JSON object | the data
 *
 * The header has an entry for each tensor. The tensors cover the data, with no hole or overlap.
 */
#pragma once

#include <jansson.h>
#include <shoal/tensor.h>

#include "shm/base/error.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers go to the file as they are");

#define LENGTH_BYTES sizeof(uint64_t)
#define MAX_HEADER_BYTES 100000000 /* what other readers accept */

struct file_tensor {
    char *key;
    shoal_tensor_info info; /* `data` is set only while saving */
    uint64_t offset;        /* from the start of the data */
    uint64_t checksum;
    void *source; /* while saving, for the use of the caller's pull() */
};

/* The size of all before the data, from the length with which a file of `file_bytes` begins. */
int safetensors_measure(const void *start, uint64_t file_bytes, size_t *size);

/* Refuses anything but an object, and keys that come twice. */
int safetensors_parse_json(const char *text, size_t size, const char *what, json_t **object);

/* The same for the object that the text starts with, whatever follows it. */
int safetensors_parse_start(const char *text, size_t size, const char *what, json_t **object);

/* Orders the tensors so that each is aligned, gives them offsets, and returns their total size. */
uint64_t safetensors_lay_out(struct file_tensor **tensors, size_t count);

/* Orders the tensors by offset, and checks that they cover exactly `data_bytes`. */
int safetensors_check_layout(struct file_tensor **tensors, size_t count, uint64_t data_bytes);

/* NULL if malloc fails. */
json_t *safetensors_entry(const struct file_tensor *tensor);

/* Fills in the dtype, shape, size and offset from an entry, which may be NULL or anything. */
int safetensors_parse_entry(json_t *entry, struct file_tensor *tensor);
