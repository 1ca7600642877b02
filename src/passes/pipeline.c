#include "passes/pipeline.h"

#include "passes/passes.h"

/* The pipeline, top to bottom. A pass may be listed more than once. */
const dg_stage dg_pipeline[] = {
    {"AfterInferShape", DG_REWRITING, {&dg_pass_constant_folding}},
    {"BuiltinFusion", DG_REWRITING, {NULL}},
    {"Lowering", DG_LOWERING, {NULL}},
    {NULL},
};
