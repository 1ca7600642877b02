/* Numbers with units, as options take them. Each gives false for a text that is none. */
#ifndef DG_API_UNITS_H
#define DG_API_UNITS_H

#include <stdbool.h>
#include <stdint.h>

bool dg_parse_count(const char *text, int64_t least, int64_t most, int64_t *count);
/* "4096", "2G" or "1.5 GiB" */
bool dg_parse_bytes(const char *text, int64_t *bytes);
/* "50us" or "0.2 ms", above 0 and up to a minute. */
bool dg_parse_seconds(const char *text, double *seconds);

/* A list of them ends with one that has no name. */
typedef struct dg_unit {
    const char *name;
    double size;
} dg_unit;

/* A number, one of the decimal prefixes M, G, T and P, and one of the units: "10G", "10 Gbit/s". A
 * lone number is refused, since nobody means 10 bits a second. */
bool dg_parse_rate(const char *text, const dg_unit *units, double *rate);

#endif
