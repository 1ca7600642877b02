#include "import/declare.h"

#include "graph/declared.h"
#include "target/document.h"

#include <fnmatch.h>

enum { MOST_UNCONVERTED_MODULES = 4096 };

/* transformers 5 writes the first key, and 4 the second. */
static dg_dtype read_dtype(const dg_config *config, dg_dtype fallback)
{
    const char *key = dg_config_has(config, "dtype") ? "dtype" : "torch_dtype";
    const char *name = dg_config_text(config, key, NULL);
    dg_dtype dtype = name ? dg_dtype_from_name(name) : fallback;

    if (dg_dtype_in(dtype, DG_TYPE(DG_FLOAT32) | DG_TYPES_HALF))
        return dtype;
    dg_config_refuse(config, key, DG_ERR_UNSUPPORTED, "must be float32, float16 or bfloat16");
    return fallback;
}

void dg_do_without_weights(const dg_config *whole, const dg_config *text)
{
    static const char key[] = "modules_to_not_convert";
    dg_declarations *declared = &whole->checkpoint->declared;
    dg_config method = dg_config_within(whole, "quantization_config");
    const json_t *modules = dg_config_get(&method, key);
    size_t count = json_array_size(modules);

    if (modules && (!json_is_array(modules) || count > MOST_UNCONVERTED_MODULES ||
                    (count > 0 && !dg_json_is_names(modules))))
        dg_config_refuse(&method, key, DG_ERR_MODEL, "must be a list of up to %d names",
                         MOST_UNCONVERTED_MODULES);
    *declared = (dg_declarations){read_dtype(whole, read_dtype(text, DG_BFLOAT16)),
                                  .unconverted_modules = modules};
    if (method.json)
        declared->code_dtype = whole->checkpoint->fp8_block[0] ? DG_FLOAT8_E4M3FN : DG_FLOAT4_E2M1;
}

/* An entry is some consecutive parts of a name: "lm_head", or "model.layers.*.self_attn". */
static bool is_unconverted(const json_t *modules, const char *name)
{
    dg_text dotted = {0};

    dg_text_append(&dotted, ".%s.", name);
    for (size_t i = 0; i < json_array_size(modules); i++) {
        dg_text glob = {0};
        dg_text_append(&glob, "*.%s.*", json_string_value(json_array_get(modules, i)));
        if (fnmatch(glob.text, dotted.text, 0) == 0)
            return true;
    }
    return false;
}

/* MXFP4 is for experts. fp8 is for every projection: not for embeddings, heads and routers. */
dg_dtype dg_declared_weight_dtype(dg_checkpoint *checkpoint, const char *name)
{
    const dg_declarations *declared = &checkpoint->declared;
    bool is_expert = strstr(name, ".experts.") || strstr(name, "_linear.");
    bool is_converted =
        is_expert || (declared->code_dtype == DG_FLOAT8_E4M3FN && strstr(name, "_proj"));

    return declared->code_dtype && is_converted &&
                   !is_unconverted(declared->unconverted_modules, name)
               ? declared->code_dtype
               : declared->dtype;
}

void dg_declare_tensor(dg_checkpoint *checkpoint, const char *name, const dg_type *shape,
                       dg_dtype dtype)
{
    dg_add_stored(checkpoint, &(dg_stored){name, dg_type_make(dtype, shape->rank, shape->dims),
                                           .source = dg_declared_source(0)});
}
