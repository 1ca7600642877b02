/* A node's metadata may list, in JSON, the mark of each of its inputs. */
#include "graph/subgraphs.h"
#include "onnx/reader.h"
#include "target/document.h"

#include <limits.h>

static bool set_marks(const json_t *marks, dg_node *node)
{
    int n_inputs = dg_count_own_inputs(node);

    if (!json_is_array(marks) || json_array_size(marks) != (size_t)n_inputs)
        return false;
    for (int i = 0; i < n_inputs; i++) {
        const json_t *item = json_array_get(marks, (size_t)i);
        json_int_t mark = json_is_integer(item) ? json_integer_value(item) : -1;
        if (mark < 0 || mark > INT_MAX)
            return false;
        node->inputs[i].mark = (int)mark;
    }
    return true;
}

dg_status dg_read_marks(dg_reader *reader, const dg_read_node *read)
{
    dg_span list = dg_wire_lookup(read->message, NODE_METADATA, DG_KEY_MARKS);
    if (!list.bytes)
        return DG_OK;

    json_t *marks;
    if (dg_json_load(list.bytes, list.size, &marks, reader->err) == DG_ERR_MEMORY)
        return DG_ERR_MEMORY;

    bool is_valid = set_marks(marks, read->node);
    json_decref(marks);
    if (!is_valid)
        return dg_fail(reader->err, DG_ERR_MODEL,
                       DG_KEY_MARKS " must be a JSON list with a whole number for each input");
    return DG_OK;
}
