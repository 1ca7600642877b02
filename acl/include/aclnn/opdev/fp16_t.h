/* float16 for a C++ program's host data. Arithmetic on it is done in float. */
#ifndef DOUGONG_ACLNN_OPDEV_FP16_T_H
#define DOUGONG_ACLNN_OPDEV_FP16_T_H

#include "../../acl/acl.h"

#ifdef __cplusplus
namespace op
{

struct fp16_t {
    aclFloat16 val;

    fp16_t() : val(0)
    {
    }
    /* As in CANN, this one type is taken as the bits. */
    fp16_t(uint16_t bits) : val(bits)
    {
    }
    template <typename Number> fp16_t(Number value) : val(aclFloatToFloat16((float)value))
    {
    }
    operator float() const
    {
        return aclFloat16ToFloat(val);
    }
};

} // namespace op
#endif
#endif
