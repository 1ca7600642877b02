#include "names.h"

#include <jansson.h>

int64_t name_table_get(const name_table *table, const char *name)
{
    const json_t *number = json_object_get(table->object, name);
    return number ? json_integer_value(number) : -1;
}

bool name_table_add(name_table *table, const char *name, int64_t number)
{
    if (name_table_get(table, name) >= 0)
        return true;
    if (!table->object)
        table->object = json_object();
    return json_object_set_new_nocheck(table->object, name, json_integer(number)) == 0 ||
           allocated(NULL);
}

void name_table_free(name_table *table)
{
    json_decref(table->object);
}
