/* A manifest as the start of a safetensors file. docs/checkpoints.md has the format. */
#pragma once

#include "ipc/checkpoint/file/escape.h"
#include "ipc/checkpoint/file/manifest.h"

/*
 * In every version of the format the JSON begins with this and the header's checksum. So damage is
 * told from a newer format, and nothing damaged reaches the parser.
 */
#define CHECKSUM_KEY "shoal.checksum"
#define MANIFEST_KEY "shoal.manifest"
#define HEADER_SIGNATURE "{\"" METADATA_KEY "\":{\"" CHECKSUM_KEY "\":\""
#define CHECKSUM_OFFSET (LENGTH_BYTES + sizeof(HEADER_SIGNATURE) - 1)
#define CHECKSUM_DIGITS 16
#define HEADER_LEAD_BYTES (CHECKSUM_OFFSET + CHECKSUM_DIGITS)

/* All that comes before the data: the length, the JSON and its padding. */
struct header {
    char *bytes;
    size_t size;
};

/* Its address and size are aligned, and no checksum changes the size. The caller frees it. */
int header_encode(const struct manifest *manifest, size_t alignment, struct header *header);

/* That size alone. It refuses what header_encode() would: bad or repeated names, or too many. */
int header_measure(const struct manifest *manifest, size_t alignment, size_t *size);

/* Writes its checksum into it. */
void header_seal(struct header header);

/* Whether it begins as those that Shoal writes do. */
bool header_is_signed(struct header header);

/* Verifies the header, and fills in an empty manifest, which the caller frees in any case. */
int header_decode(struct header header, uint64_t data_bytes, struct manifest *manifest);

/* Verifies it too, but leaves the tensors unparsed. */
int header_decode_lineage(struct header header, struct lineage *lineage);
