#include "arrays.h"

#include <stdlib.h>
#include <string.h>

dg_array *array_list_add(array_list *list, const char *name, size_t name_length)
{
    dg_array *grown = reallocarray(list->at, list->count + 1, sizeof *grown);
    if (!allocated(grown))
        return NULL;
    list->at = grown;

    dg_array *added = &list->at[list->count++];
    *added = (dg_array){.name = strndup(name, name_length)};
    return allocated(added->name) ? added : NULL;
}

const dg_array *array_list_find(const array_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->at[i].name, name) == 0)
            return &list->at[i];
    }
    return NULL;
}

void array_list_drop_data(array_list *list)
{
    for (size_t i = 0; i < list->count; i++) {
        dg_free(list->at[i].data);
        list->at[i] = (dg_array){.name = list->at[i].name};
    }
}

void array_list_free(array_list *list)
{
    array_list_drop_data(list);
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->at[i].name);
    free(list->at);
}
