#include "graph/declared.h"

#include <string.h>

static void read_filler(const dg_derivation *self, size_t offset, size_t size, void *to)
{
    (void)self;
    (void)offset;
    memset(to, 0x3D, size);
}

static const dg_derivation filler = {read_filler};

dg_source dg_declared_source(size_t size)
{
    return (dg_source){.size = size, .derivation = &filler};
}

bool dg_is_declared(const dg_source *source)
{
    return source && source->derivation == &filler;
}

dg_constant *dg_constant_declare(dg_model *model, const dg_type *type)
{
    dg_source source = dg_declared_source(dg_type_bytes(type));
    return dg_constant_refer(model, type, &source);
}
