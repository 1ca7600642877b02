/* A list of named arrays: a run's inputs or outputs. */
#ifndef DG_CLI_ARRAYS_H
#define DG_CLI_ARRAYS_H

#include "names.h"

/* It owns its arrays' names and data. A zeroed list is empty. */
typedef struct array_list {
    dg_array *at;
    size_t count, capacity;
    name_table indices;
} array_list;

/* Appends an array that has only a name. The pointer lasts until the next call; NULL on failure. */
dg_array *array_list_add(array_list *list, const char *name, size_t name_length);
/* NULL if there is none. */
dg_array *array_list_find(const array_list *list, const char *name);
/* DG_UNDEFINED if the table lacks the name. */
dg_dtype find_dtype(const name_table *dtypes, const char *name);
/* Leaves only the names. */
void array_list_drop_data(array_list *list);
void array_list_free(array_list *list);

#endif
