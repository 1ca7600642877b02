#include "import/import.h"

#include "import/decoder.h"
#include "import/genai.h"
#include "import/gguf.h"
#include "import/safetensors.h"
#include "import/sampling.h"
#include "onnx/onnx.h"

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

static void import_folder(dg_checkpoint *checkpoint, const dg_language_request *request)
{
    dg_architecture architecture = {0};
    dg_language_info info = {0};

    if (dg_folder_has(checkpoint, DG_GENAI_CONFIG)) {
        dg_import_genai(checkpoint, request);
        return;
    }
    if (!dg_folder_has(checkpoint, "config.json"))
        dg_checkpoint_fail(checkpoint, DG_ERR_IO, "it is a folder with no config.json");
    dg_config whole = dg_config_read(checkpoint, "config.json"), config = whole;
    architecture.family = dg_choose_family(&config);
    dg_read_quantisation(&whole);
    dg_read_safetensors(checkpoint);
    dg_read_architecture(&config, &architecture);
    dg_read_folder_sampling(&whole, &config, &architecture, &info);
    dg_build_decoder(checkpoint, &architecture, request, &info);
}

static bool is_gguf(const char *path)
{
    const char *suffix = strrchr(path, '.');
    char magic[4];
    dg_file file;
    dg_error ignored; /* the reader that is chosen meets the same failure */

    if (suffix && (strcmp(suffix, ".gguf") == 0 || strcmp(suffix, ".onnx") == 0))
        return strcmp(suffix, ".gguf") == 0;
    if (dg_file_open(&file, path, &ignored) != DG_OK)
        return false;
    dg_file_read(&file, 0, sizeof magic, magic);
    dg_file_close(&file);
    return memcmp(magic, "GGUF", sizeof magic) == 0;
}

/* NULL for an ONNX file. */
static importer *choose_importer(const char *path)
{
    struct stat status;

    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return import_folder;
    return is_gguf(path) ? import_gguf : NULL;
}

dg_status dg_import(const char *path, int64_t memory_limit, const dg_language_request *request,
                    const dg_overrides *overrides, dg_model **model, dg_error *err)
{
    importer *import = choose_importer(path);
    if (!import)
        return dg_onnx_read_file(path, memory_limit, overrides, model, err);

    dg_checkpoint checkpoint;
    if (dg_checkpoint_begin(&checkpoint, path, memory_limit, err))
        import(&checkpoint, request);
    return dg_checkpoint_end(&checkpoint, model);
}
