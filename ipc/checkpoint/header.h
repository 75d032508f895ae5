/* A manifest as the start of a safetensors file. docs/checkpoints.md has the format. */
#pragma once

#include "ipc/checkpoint/escape.h"
#include "ipc/checkpoint/manifest.h"

/*
 * In every version of the format the JSON begins with this and the header's checksum. So damage is
 * told from a newer format, and nothing damaged reaches the parser.
 */
#define CHECKSUM_KEY "shoal.checksum"
#define HEADER_SIGNATURE "{\"" METADATA_KEY "\":{\"" CHECKSUM_KEY "\":\""
#define CHECKSUM_OFFSET (LENGTH_BYTES + sizeof(HEADER_SIGNATURE) - 1)
#define CHECKSUM_DIGITS 16
#define HEADER_LEAD_BYTES (CHECKSUM_OFFSET + CHECKSUM_DIGITS)

/* All that comes before the data: the length, the JSON and its padding. */
struct header {
    char *bytes;
    size_t size;
};

/* The size is a multiple of `alignment`, whatever the checksums are. The caller frees the bytes. */
int header_encode(const struct manifest *manifest, size_t alignment, struct header *header);

/* The header's size, from the first HEADER_LEAD_BYTES of a file, or as many as it has. */
int header_measure(const char *lead, uint64_t file_bytes, size_t *size);

/* Verifies the header, and fills in an empty manifest, which the caller frees in any case. */
int header_decode(struct header header, uint64_t data_bytes, struct manifest *manifest);
