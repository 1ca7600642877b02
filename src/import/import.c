#include "import/import.h"

#include "import/declare.h"
#include "import/decoder.h"
#include "import/genai.h"
#include "import/gguf.h"
#include "import/safetensors.h"
#include "import/sampling.h"
#include "onnx/onnx.h"
#include "target/document.h"

/* Each fills in `checkpoint->model`. */
typedef void importer(dg_checkpoint *checkpoint, const dg_language_request *request);

static void import_gguf(dg_checkpoint *checkpoint, const dg_language_request *request)
{
    dg_gguf gguf = {0};
    dg_architecture architecture = {0};
    dg_language_info info = {0};

    checkpoint->is_gguf = true;
    dg_gguf_read_header(checkpoint, checkpoint->path, &gguf);
    dg_config config = {checkpoint, dg_gguf_settings(checkpoint, &gguf)};
    architecture.family = dg_choose_family(&config);
    dg_gguf_read_tensors(checkpoint, &gguf);
    dg_read_architecture(&config, &architecture);
    dg_read_gguf_sampling(checkpoint, &gguf, &architecture, &info);
    dg_gguf_free(&gguf);
    dg_build_decoder(checkpoint, &architecture, request, &info);
}

static void import_settings(const dg_config *whole, bool has_weights,
                            const dg_language_request *request)
{
    dg_checkpoint *checkpoint = whole->checkpoint;
    dg_config config = *whole;
    dg_architecture architecture = {dg_choose_family(&config)};
    dg_language_info info = {0};

    dg_read_quantisation(whole);
    if (has_weights)
        dg_read_safetensors(checkpoint);
    else
        dg_do_without_weights(whole, &config);
    dg_read_architecture(&config, &architecture);
    if (has_weights)
        dg_read_folder_sampling(whole, &config, &architecture, &info);
    dg_build_decoder(checkpoint, &architecture, request, &info);
}

static void import_folder(dg_checkpoint *checkpoint, const dg_language_request *request)
{
    if (dg_folder_has(checkpoint, DG_GENAI_CONFIG)) {
        dg_import_genai(checkpoint, request);
        return;
    }
    if (!dg_folder_has(checkpoint, "config.json"))
        dg_checkpoint_fail(checkpoint, DG_ERR_IO, "it is a folder with no config.json");
    dg_config config = dg_config_read(checkpoint, "config.json");
    import_settings(&config, !checkpoint->may_lack_weights || dg_has_safetensors(checkpoint),
                    request);
}

static void import_config(dg_checkpoint *checkpoint, const dg_language_request *request)
{
    if (!checkpoint->may_lack_weights)
        dg_checkpoint_fail(checkpoint, DG_ERR_MODEL,
                           "it is JSON text and has no weights, so it cannot be run or saved: give "
                           "the checkpoint's folder, or plan a config.json with `dougong shard`");
    dg_config config = dg_config_read_alone(checkpoint);
    import_settings(&config, false, request);
}

static importer *choose_by_content(const char *path)
{
    char start[256] = "";
    dg_file file;
    dg_error ignored; /* the reader that is chosen meets the same failure */

    if (dg_file_open(&file, path, &ignored) != DG_OK)
        return NULL;
    dg_file_read(&file, 0, (size_t)dg_min((int64_t)file.size, sizeof start - 1), start);
    dg_file_close(&file);
    if (strncmp(start, "GGUF", strlen("GGUF")) == 0)
        return import_gguf;

    const char *text = start + dg_byte_order_mark_size(start, sizeof start);
    return text[strspn(text, " \t\r\n")] == '{' ? import_config : NULL;
}

/* NULL for an ONNX file. */
static importer *choose_importer(const char *path)
{
    static const struct {
        const char *suffix;
        importer *import;
    } kinds[] = {{".onnx"}, {".gguf", import_gguf}, {".json", import_config}};
    const char *suffix = strrchr(path, '.');
    struct stat status;

    if (stat(path, &status) != 0) /* any reader says why */
        return NULL;
    if (S_ISDIR(status.st_mode))
        return import_folder;
    for (size_t i = 0; suffix && i < DG_COUNT(kinds); i++) {
        if (strcmp(suffix, kinds[i].suffix) == 0)
            return kinds[i].import;
    }
    return choose_by_content(path);
}

dg_status dg_import(const char *path, int64_t memory_limit, const dg_language_request *request,
                    bool may_lack_weights, const dg_overrides *overrides, dg_model **model,
                    dg_error *err)
{
    importer *import = choose_importer(path);
    if (!import)
        return dg_onnx_read_file(path, memory_limit, overrides, model, err);

    dg_checkpoint checkpoint;
    if (dg_checkpoint_begin(&checkpoint, path, memory_limit, err)) {
        checkpoint.may_lack_weights = may_lack_weights;
        import(&checkpoint, request);
    }
    return dg_checkpoint_end(&checkpoint, model);
}
