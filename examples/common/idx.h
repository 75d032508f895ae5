/* IDX, the file format of MNIST and its relatives: a big-endian array after a short header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct idx {
    char *path;
    int type;      /* the header's code for the element type */
    size_t rows;   /* the first dimension */
    size_t width;  /* the product of the others */
    size_t bytes;  /* of data */
    uint8_t *data; /* as it is in the file */
};

/* Reads a whole file, gzipped or not, and keeps `path`. Exits with a message if it is not sound. */
void idx_read(char *path, struct idx *idx);
void idx_free(struct idx *idx);

/* Converts one row into `width` floats. */
void idx_row(const struct idx *idx, size_t row, float *values);

/* Starts to fetch a row that idx_row() will soon be asked for. */
void idx_prefetch(const struct idx *idx, size_t row);
