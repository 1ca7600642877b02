/* float4_e2m1 for a C++ program's host data, one to a byte. */
#ifndef DOUGONG_ACLNN_OPDEV_FLOAT4_E2M1_H
#define DOUGONG_ACLNN_OPDEV_FLOAT4_E2M1_H

#include "../../acl/acl.h"

#ifdef __cplusplus
#include <cmath>

namespace op
{

struct Float4E2M1 {
    uint8_t value;

    /* Rounds to the nearest, with ties to even, and saturates at 6. */
    Float4E2M1(float number = 0) : value(std::signbit(number) ? 8 : 0)
    {
        float size = std::fabs(number);

        for (int code = 0; code < 7; code++) {
            float halfway = (magnitude(code) + magnitude(code + 1)) / 2;
            if (size > halfway || (size == halfway && code % 2 == 1))
                value++;
        }
    }
    operator float() const
    {
        return value & 8 ? -magnitude(value & 7) : magnitude(value & 7);
    }

  private:
    static float magnitude(int code)
    {
        static const float magnitudes[] = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
        return magnitudes[code];
    }
};

} // namespace op
#endif
#endif
