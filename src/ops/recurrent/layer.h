/* What RNN, GRU, LSTM and DynamicQuantizeLSTM share. Their `variant` is a dg_cell. */
#ifndef DG_OPS_RECURRENT_LAYER_H
#define DG_OPS_RECURRENT_LAYER_H

#include "kernels/recurrent/recurrent.h"
#include "ops/common.h"

/* Each operator has the first of these inputs. */
enum {
    DG_LAYER_X,
    DG_LAYER_W,
    DG_LAYER_R,
    DG_LAYER_B,
    DG_LAYER_LENGTHS,
    DG_LAYER_INITIAL_H,
    DG_LAYER_INITIAL_C,
    DG_LAYER_PEEPHOLES,
    DG_LAYER_W_SCALE,
    DG_LAYER_W_ZERO_POINT,
    DG_LAYER_R_SCALE,
    DG_LAYER_R_ZERO_POINT,
};

static inline dg_cell dg_cell_of(const dg_node *node)
{
    return *(const dg_cell *)node->op->variant;
}

/* Then each weight has its depth before its columns. */
static inline bool dg_has_quantised_weights(const dg_node *node)
{
    return node->op == &dg_op_dynamic_quantize_lstm;
}

/* layer_attrs.c: checks the attributes, and starts a job with what they say. */
dg_status dg_read_layer_attrs(const dg_infer *infer, dg_recurrence *job);

/* layer_run.c */
dg_status dg_layer_reference(const dg_run *run);
dg_status dg_layer_tuned(const dg_run *run);
bool dg_layer_weight_layout(const dg_node *node, int input, const dg_kernels *kernels,
                            dg_layout *layout);
void dg_count_layer(const dg_run *run, dg_work *work);

#endif
