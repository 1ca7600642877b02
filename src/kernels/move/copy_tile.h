/* The inner loops of the strided copy: one tile of *units*, runs of bytes that move as a whole. */
#ifndef DG_KERNELS_MOVE_COPY_TILE_H
#define DG_KERNELS_MOVE_COPY_TILE_H

#include <stdint.h>

/* A tile with so few rows or columns goes straight through memory, in a few streams. */
enum { DG_THIN_TILE = 8 };

typedef struct dg_unit_tile {
    char *to;
    const char *from;
    int64_t n_rows, n_columns;
    int64_t to_row, to_column, from_row, from_column; /* strides, in bytes */
} dg_unit_tile;

void dg_move_tile(dg_unit_tile tile, int64_t unit);
/* The same for data that is not in the cache. `from_row` and `to_column` must be one unit. */
void dg_stream_tile(dg_unit_tile tile, int64_t unit);

#endif
