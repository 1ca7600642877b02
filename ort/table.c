/* The table of functions, through which programs reach everything else.
 *
 * A slot that is not served has a function without parameters, whatever its callers pass. That is
 * sound where the caller removes the arguments, as on x86-64 and AArch64. */
#include "status.h"

#define QUOTE(text) #text
#define RELEASE_OF(version) "1." QUOTE(version) ".0"

/* Also for slots that return nothing, or an integer. */
static void *give_null(void)
{
    return NULL;
}

static const char *give_empty_text(void)
{
    return "";
}

static OrtStatus *refuse(const char *name)
{
    return fail(ORT_NOT_IMPLEMENTED, "%s is not implemented in Dougong", name);
}

#define DEFINE_REFUSED(name)              \
    static OrtStatus *refuse_##name(void) \
    {                                     \
        return refuse(#name);             \
    }
#define DEFINE_IGNORED(name)
#define DEFINE_NOTHING(name)
#define DEFINE_NO_TEXT(name)

#define SERVED(type, name, ...)
#define UNSERVED(name, answer) DEFINE_##answer(name)
#include "interface/slots.h"

typedef void any_function(void);

#define REFUSED(name) refuse_##name
#define IGNORED(name) give_null
#define NOTHING(name) give_null
#define NO_TEXT(name) give_empty_text

static const OrtApi api = {
#define SERVED(type, name, ...) name,
#define UNSERVED(name, answer) (any_function *)answer(name),
#include "interface/slots.h"
};

DEFINE_REFUSED(OrtCompileApi)

/* The other tables may be NULL, but the C# binding reads every slot of this one as it starts. The
 * first slot is a Release function. */
const void *GetCompileApi(void)
{
#define FOUR(slot) slot, slot, slot, slot
    static any_function *const table[] = {
        (any_function *)give_null,
        FOUR(FOUR((any_function *)refuse_OrtCompileApi)),
        FOUR(FOUR((any_function *)refuse_OrtCompileApi)),
    };
    return table;
}

/* Each version's table begins with the one before, so the newest serves them all. */
static const OrtApi *get_api(uint32_t version)
{
    return version >= 1 && version <= ORT_API_VERSION ? &api : NULL;
}

/* Bindings compare this with the release that they were made for. */
static const char *get_version(void)
{
    return RELEASE_OF(ORT_API_VERSION);
}

const char *GetBuildInfoString(void)
{
    return "Dougong " DG_VERSION ", in the place of ONNX Runtime " RELEASE_OF(ORT_API_VERSION);
}

const OrtApiBase *OrtGetApiBase(void)
{
    static const OrtApiBase base = {get_api, get_version};
    return &base;
}
