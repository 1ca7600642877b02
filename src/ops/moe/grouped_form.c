/* From a grouped operator's attributes and dtypes to the form of its product, and its outputs. */
#include "ops/moe/grouped.h"

int dg_grouped_port(const dg_op_def *op, dg_grouped_role role)
{
    const dg_grouped_variant *variant = op->variant;

    for (int port = 0; op->inputs[port].name; port++) {
        if (variant->roles[port] == role)
            return port;
    }
    return -1;
}

dg_matrices *dg_grouped_array_of(dg_grouped *product, dg_grouped_role role)
{
    dg_matrices *const arrays[DG_FORM_ROLES] = {
        [DG_ROLE_X] = &product->x,           [DG_ROLE_X_SCALE] = &product->x_scale,
        [DG_ROLE_WEIGHT] = &product->weight, [DG_ROLE_WEIGHT_SCALE] = &product->weight_scale,
        [DG_ROLE_BIAS] = &product->bias,     [DG_ROLE_OFFSET] = &product->offset,
    };
    return (int)role < DG_FORM_ROLES ? arrays[role] : NULL;
}

/* ---- What is not implemented ---- */

static dg_status check_supported(const dg_infer *infer, const dg_grouped_variant *variant)
{
    int64_t list_type = dg_attr_int(infer->node, "group_list_type");

    for (int i = 0; i < DG_MAX_FIXED_ATTRS && variant->fixed[i]; i++) {
        if (dg_require_default(infer, variant->fixed[i]) != DG_OK)
            return infer->err->status;
    }
    if (list_type < 0 || list_type > (variant->takes_pairs ? DG_LIST_OF_PAIRS : DG_LIST_OF_SIZES))
        return dg_refuse_attr(infer, "group_list_type",
                              variant->takes_pairs ? "0, 1 or 2" : "0 or 1");
    return DG_OK;
}

/* ---- Choosing the form ---- */

static const char *role_name(const dg_op_def *op, dg_grouped_role role)
{
    return role == DG_ROLE_Y ? "output" : op->inputs[dg_grouped_port(op, role)].name;
}

/* "int8 x, int4 weight": the roles before `end`. */
static dg_text choices_text(const dg_op_def *op, const dg_dtype *dtypes, int end)
{
    dg_text text = {0};

    for (int role = 0; role < end; role++) {
        if (dtypes[role] != DG_UNDEFINED)
            dg_text_append(&text, "%s%s %s", role > 0 ? ", " : "", dg_dtype_name(dtypes[role]),
                           role_name(op, role));
    }
    return text;
}

static dg_status refuse_dtype(const dg_infer *infer, const dg_dtype *dtypes, int role,
                              dg_dtype_set allowed)
{
    const char *name = role_name(infer->node->op, role);
    dg_text choices = choices_text(infer->node->op, dtypes, role);

    if (dtypes[role] == DG_UNDEFINED)
        return dg_infer_fail(infer, DG_ERR_MODEL, "%s is missing, but is needed with %s", name,
                             choices.text);
    if (allowed == DG_ABSENT)
        return dg_infer_fail(infer, DG_ERR_UNSUPPORTED, "%s is not supported with %s", name,
                             choices.text);
    return dg_infer_fail(infer, DG_ERR_DTYPE, "%s %s is not supported with %s; it must be %s",
                         dg_dtype_name(dtypes[role]), name, choices.text,
                         dg_dtype_set_text(allowed & ~DG_ABSENT).text);
}

/* The first role whose dtype the form does not take; DG_FORM_ROLES if it takes them all. */
static int first_misfit(const dg_grouped_form *form, const dg_dtype *dtypes)
{
    int role = 0;
    while (role < DG_FORM_ROLES && dg_dtype_in(dtypes[role], form->dtypes[role]))
        role++;
    return role;
}

/* A refusal speaks for the forms that came nearest. */
static dg_status choose_scaling(const dg_infer *infer, const dg_dtype *dtypes, dg_grouped *product)
{
    const dg_grouped_variant *variant = infer->node->op->variant;
    dg_dtype_set allowed[DG_FORM_ROLES] = {0};
    int furthest = 0;

    for (int i = 0; i < variant->n_forms; i++) {
        const dg_grouped_form *form = &variant->forms[i];
        int role = first_misfit(form, dtypes);
        if (role == DG_FORM_ROLES) {
            product->scaling = form->scaling;
            return DG_OK;
        }
        allowed[role] |= form->dtypes[role];
        furthest = (int)dg_max(furthest, role);
    }
    return refuse_dtype(infer, dtypes, furthest, allowed[furthest]);
}

static dg_status choose_form(const dg_infer *infer, dg_grouped *product)
{
    dg_dtype dtypes[DG_FORM_ROLES] = {[DG_ROLE_Y] = product->y_dtype};

    for (int role = 0; role < DG_FORM_ROLES; role++) {
        const dg_type *type = dg_grouped_input(infer, role);
        if (type)
            dtypes[role] = dg_grouped_array_of(product, role)->dtype = type->dtype;
    }
    if (choose_scaling(infer, dtypes, product) != DG_OK)
        return infer->err->status;
    if (product->scaling == DG_SCALE_NONE) /* an int32 output ignores its scales */
        product->x_scale = product->weight_scale = (dg_matrices){0};
    return DG_OK;
}

dg_status dg_grouped_describe(const dg_infer *infer, dg_grouped *product)
{
    const dg_grouped_variant *variant = infer->node->op->variant;
    bool lists_pairs = dg_attr_int(infer->node, "group_list_type") == DG_LIST_OF_PAIRS;

    *product = (dg_grouped){.slices = 1};
    if (check_supported(infer, variant) != DG_OK || variant->read_attrs(infer, product) != DG_OK ||
        choose_form(infer, product) != DG_OK || variant->read_shapes(infer, product) != DG_OK)
        return infer->err->status;

    dg_grouped listed = *product;
    listed.experts = dg_count_listed_experts(infer->node, product);
    return dg_grouped_expect(infer, &listed, DG_ROLE_GROUP_LIST, lists_pairs ? "E2" : "E");
}

/* ---- Outputs ---- */

static void infer_swiglu_outputs(const dg_infer *infer, const dg_grouped *product)
{
    dg_dim half = dg_dim_div(infer->symbols, product->n, 2);
    dg_dim blocks = dg_dim_ceil_div(infer->symbols, half, DG_MX_BLOCK);

    infer->out[0].type = dg_type_make(product->y_dtype, 2, (dg_dim[]){product->m, half});
    if (product->swiglu.output == DG_SWIGLU_MX_QUANT)
        infer->out[1].type = dg_type_make(DG_FLOAT8_E8M0, 3, (dg_dim[]){product->m, blocks, 2});
    else if (product->swiglu.output == DG_SWIGLU_ROW_QUANT)
        infer->out[1].type = dg_type_make(DG_FLOAT32, 1, &product->m);
}

dg_status dg_grouped_infer(const dg_infer *infer)
{
    dg_type *y = &infer->out[0].type;
    dg_grouped product;

    if (dg_grouped_describe(infer, &product) != DG_OK)
        return infer->err->status;
    switch (product.epilogue) {
    case DG_GROUPED_STORE:
        *y = dg_type_make(product.y_dtype, 2, (dg_dim[]){product.m, product.n});
        break;
    case DG_GROUPED_SWIGLU:
        infer_swiglu_outputs(infer, &product);
        break;
    case DG_GROUPED_COMBINE:
        *y = dg_type_make(product.y_dtype, 2, (dg_dim[]){product.combine.rows, product.n});
        break;
    case DG_GROUPED_ACCUMULATE:
        *y = dg_type_make(product.y_dtype, 3, (dg_dim[]){product.experts, product.m, product.n});
        break;
    }
    return DG_OK;
}
