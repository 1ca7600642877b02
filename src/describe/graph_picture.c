/* A graph as DOT. A node lists the constants that it reads, so weights take no room of their own.
 *
 * Ids are made of numbers alone: g2_7 is the node, or the input, that gives value 7 of graph 2. */
#include "base/page.h"
#include "describe/describe.h"
#include "describe/dot.h"
#include "graph/print.h"
#include "graph/subgraphs.h"

#include <stdlib.h>
#include <string.h>

struct picture {
    FILE *out;
    const dg_symbols *symbols;
    int n_graphs;
    bool is_whole; /* false once memory has run short */
};

static int node_id(const dg_node *node)
{
    return node->outputs[0]->id;
}

static void begin_row(const char *ink, FILE *out)
{
    fprintf(out, "<tr><td><font point-size=\"9\" color=\"%s\">", ink);
}

static void end_row(FILE *out)
{
    fputs("</font></td></tr>", out);
}

static void draw_attr(struct picture *picture, const dg_attr *attr, const char *ink)
{
    dg_page page;
    dg_error err;
    char *text;

    if (!dg_page_open(&page)) {
        picture->is_whole = false;
        return;
    }
    fprintf(page.out, "%s = ", attr->name);
    dg_attr_print_value(attr, page.out);
    if (dg_page_close(&page, true, &text, &err) != DG_OK) {
        picture->is_whole = false;
        return;
    }
    begin_row(ink, picture->out);
    dg_dot_text(text, picture->out);
    end_row(picture->out);
    free(text);
}

static bool is_default(const dg_op_def *op, const dg_attr *attr)
{
    for (int i = 0; i < op->attrs.count; i++) {
        const dg_attr_def *def = &op->attrs.at[i];
        if (def->presence == DG_HAS_DEFAULT && strcmp(def->fallback.name, attr->name) == 0)
            return dg_attrs_equal(&def->fallback, attr);
    }
    return false;
}

static void draw_constants_and_attrs(struct picture *picture, const dg_node *node)
{
    for (int i = 0; i < dg_count_own_inputs(node); i++) {
        const dg_value *value = dg_input(node, i);
        if (value && value->constant) {
            const char *port = dg_port_at(node->op->inputs, i)->name;
            draw_attr(picture, &(dg_attr){port, DG_ATTR_TENSOR, .tensor = value->constant},
                      DG_DOT_CONSTANT_INK);
        }
    }
    for (int i = 0; i < node->n_attrs; i++) {
        const dg_attr *attr = &node->attrs[i];
        if (attr->kind != DG_ATTR_GRAPH && !is_default(node->op, attr))
            draw_attr(picture, attr, DG_DOT_QUIET_INK);
    }
}

static void draw_box(struct picture *picture, int graph_id, const dg_node *node)
{
    FILE *out = picture->out;

    fprintf(out, "g%d_%d [%s label=<<table border=\"0\" cellspacing=\"0\" cellpadding=\"1\">",
            graph_id, node_id(node), node->made_by ? DG_DOT_MADE : DG_DOT_PLAIN);
    fprintf(out, "<tr><td><b>%s</b></td></tr>", node->op->name);
    begin_row("black", out);
    dg_dot_text(node->name, out);
    end_row(out);
    draw_constants_and_attrs(picture, node);
    if (node->made_by) {
        begin_row(DG_DOT_MADE_INK, out);
        fprintf(out, "<i>made by %s</i>", node->made_by);
        end_row(out);
    }
    fputs("</table>>]\n", out);
}

static void draw_boundary(const char *id, const char *name, FILE *out)
{
    fprintf(out, "%s [" DG_DOT_BOUNDARY " label=<", id);
    dg_dot_text(name, out);
    fputs(">]\n", out);
}

static dg_text id_text(int graph_id, const char *kind, int number)
{
    dg_text id = {""};
    dg_text_append(&id, "g%d_%s%d", graph_id, kind, number);
    return id;
}

/* `port` is the reader's name for the value, or NULL. */
static void draw_edge(const struct picture *picture, int graph_id, const dg_value *value,
                      const char *reader_id, const char *port)
{
    FILE *out = picture->out;
    const dg_node *producer = value->producer;

    if (value->constant)
        return;
    fprintf(out, "g%d_%d -> %s [label=< ", graph_id, producer ? node_id(producer) : value->id,
            reader_id);
    if (port)
        fprintf(out, "%s: ", port);
    dg_dot_text(dg_type_text(picture->symbols, &value->type).text, out);
    if (producer && value->port > 0)
        fprintf(out, "<br/> from output %d", value->port);
    fputs(" >]\n", out);
}

/* Ports are named only where the picture would leave doubt. */
static bool order_matters(const dg_node *node)
{
    int n_edges = 0;

    for (int i = 0; i < dg_count_own_inputs(node); i++)
        n_edges += dg_input(node, i) && !dg_input(node, i)->constant;
    return n_edges > 1 && !(node->op->flags & DG_OP_COMMUTATIVE);
}

static void draw_edges_into(const struct picture *picture, int graph_id, const dg_node *node)
{
    dg_text id = id_text(graph_id, "", node_id(node));
    bool names_ports = order_matters(node);

    for (int i = 0; i < dg_count_own_inputs(node); i++) {
        if (dg_input(node, i))
            draw_edge(picture, graph_id, dg_input(node, i), id.text,
                      names_ports ? dg_port_at(node->op->inputs, i)->name : NULL);
    }
    for (int i = 0; i < node->runs_after.count; i++)
        fprintf(picture->out, "g%d_%d -> %s [style=dashed label=\" runs before\"]\n", graph_id,
                node_id(node->runs_after.at[i]), id.text);
}

static int draw_graph(struct picture *picture, const dg_graph *graph);

/* The outer values that it reads lead into the cluster, and its results lead to the node. */
static void draw_subgraph(struct picture *picture, int graph_id, const dg_node *node,
                          const dg_attr *attr)
{
    const dg_graph *subgraph = attr->graph;
    FILE *out = picture->out;

    fprintf(out, "subgraph cluster_%d {\nlabel=\"%s\"\n", picture->n_graphs, attr->name);
    int subgraph_id = draw_graph(picture, subgraph);
    fputs("}\n", out);

    for (int i = 1; i <= node->n_captured; i++) {
        const dg_value *inner = subgraph->inputs[subgraph->n_inputs - i].value;
        if (inner->uses)
            draw_edge(picture, graph_id, dg_input(node, node->n_inputs - i),
                      id_text(subgraph_id, "", inner->id).text, NULL);
    }
    for (int i = 0; i < subgraph->n_outputs; i++)
        fprintf(out, "g%d_output%d -> g%d_%d\n", subgraph_id, i, graph_id, node_id(node));
}

/* Returns the graph's id. */
static int draw_graph(struct picture *picture, const dg_graph *graph)
{
    int graph_id = picture->n_graphs++;

    for (int i = 0; i < graph->n_inputs; i++) {
        const dg_value *value = graph->inputs[i].value;
        if (graph_id == 0 || value->uses) /* a branch also takes what only its sibling reads */
            draw_boundary(id_text(graph_id, "", value->id).text, value->name, picture->out);
    }
    for (const dg_node *node = graph->first; node; node = node->next) {
        draw_box(picture, graph_id, node);
        draw_edges_into(picture, graph_id, node);
        for (int i = 0; i < node->n_attrs; i++) {
            if (node->attrs[i].kind == DG_ATTR_GRAPH)
                draw_subgraph(picture, graph_id, node, &node->attrs[i]);
        }
    }
    for (int i = 0; i < graph->n_outputs; i++) {
        dg_text id = id_text(graph_id, "output", i);
        draw_boundary(id.text, graph->outputs[i].name, picture->out);
        draw_edge(picture, graph_id, graph->outputs[i].use.value, id.text, NULL);
    }
    return graph_id;
}

bool dg_draw_graph(const dg_graph *graph, FILE *out)
{
    struct picture picture = {out, graph->model->symbols, .is_whole = true};

    dg_dot_begin(out);
    draw_graph(&picture, graph);
    fputs("}\n", out);
    return picture.is_whole;
}
