#include "arrays.h"

#include <stdlib.h>
#include <string.h>

static bool make_room(array_list *list)
{
    if (list->count < list->capacity)
        return true;

    size_t capacity = 2 * list->capacity + 1;
    dg_array *grown = reallocarray(list->at, capacity, sizeof *grown);
    if (!allocated(grown))
        return false;
    list->at = grown;
    list->capacity = capacity;
    return true;
}

dg_array *array_list_add(array_list *list, const char *name, size_t name_length)
{
    if (!make_room(list))
        return NULL;

    int64_t index = (int64_t)list->count++;
    dg_array *added = &list->at[index];
    *added = (dg_array){.name = strndup(name, name_length)};
    if (!allocated(added->name) || !name_table_add(&list->indices, added->name, index))
        return NULL;
    return added;
}

dg_array *array_list_find(const array_list *list, const char *name)
{
    int64_t index = name_table_get(&list->indices, name);
    return index < 0 ? NULL : &list->at[index];
}

dg_dtype find_dtype(const name_table *dtypes, const char *name)
{
    int64_t dtype = name_table_get(dtypes, name);
    return dtype < 0 ? DG_UNDEFINED : (dg_dtype)dtype;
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
    name_table_free(&list->indices);
}
