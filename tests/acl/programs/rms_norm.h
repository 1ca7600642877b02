#ifndef TESTS_ACL_RMS_NORM_H
#define TESTS_ACL_RMS_NORM_H

#include "harness.h"

#include <cmath>

inline void checkRmsNorm(const Tensor &x, const Tensor &gamma, double epsilon, const Tensor &y,
                         const Tensor &rstd)
{
    int64_t width = x.shape.at[1];

    for (int64_t row = 0; row < x.shape.at[0]; row++) {
        double squares = 0;
        for (int64_t i = 0; i < width; i++)
            squares += x(row, i) * x(row, i);
        double factor = 1 / std::sqrt(squares / width + epsilon);
        CHECK_NEAR(rstd.at(row), factor, 1e-6);
        for (int64_t i = 0; i < width; i++)
            CHECK_NEAR(y(row, i), x(row, i) * factor * gamma.at(i), 1e-6);
    }
}

#endif
