/* A table from names to numbers that are not negative. It copies the names. */
#ifndef DG_CLI_NAMES_H
#define DG_CLI_NAMES_H

#include "message.h"

/* A zeroed table is empty. */
typedef struct name_table {
    struct json_t *object;
} name_table;

/* -1 if the name is absent. */
int64_t name_table_get(const name_table *table, const char *name);
/* A name keeps its first number. */
bool name_table_add(name_table *table, const char *name, int64_t number);
void name_table_free(name_table *table);

#endif
