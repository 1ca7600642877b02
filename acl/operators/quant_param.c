/* aclnnTransQuantParamV2 for arrays on the host. It has no phases. */
#include "aclnnop/aclnn_trans_quant_param.h"
#include "status.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16 }; /* of a count other than 1 */

static uint64_t pack(float scale, float offset)
{
    uint32_t bits;
    int nine_bits = (int)fmaxf(fminf(rintf(offset), 255), -256) & 0x1FF;

    memcpy(&bits, &scale, sizeof bits);
    return (bits & 0xFFFFE000) | (uint64_t)nine_bits << 37 | UINT64_C(1) << 46;
}

aclnnStatus aclnnTransQuantParam(const float *scaleArray, uint64_t scaleSize,
                                 const float *offsetArray, uint64_t offsetSize,
                                 uint64_t **quantParam, uint64_t *quantParamSize)
{
    uint64_t count = scaleSize > offsetSize ? scaleSize : offsetSize;

    if (!scaleArray || !quantParam || !quantParamSize)
        return fail(__func__, ACLNN_ERR_PARAM_NULLPTR,
                    "scaleArray, quantParam and quantParamSize must not be null");
    if (scaleSize == 0 || (scaleSize != 1 && scaleSize != count) || count > UINT32_MAX)
        return fail(__func__, ACLNN_ERR_PARAM_INVALID,
                    "scaleSize must be 1 or the number of columns");
    if (offsetArray ? offsetSize != 1 && offsetSize != count : offsetSize != 0)
        return fail(__func__, ACLNN_ERR_PARAM_INVALID,
                    "offsetSize must be 1 or the number of columns, or 0 if offsetArray is null");

    *quantParamSize = count == 1 ? 1 : (count + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    *quantParam = calloc(*quantParamSize, sizeof **quantParam);
    if (!*quantParam)
        return fail(__func__, ACLNN_ERR_INNER_NULLPTR, "out of memory");
    for (uint64_t i = 0; i < count; i++)
        (*quantParam)[i] =
            pack(scaleArray[i % scaleSize], offsetArray ? offsetArray[i % offsetSize] : 0);
    return ACLNN_SUCCESS;
}
