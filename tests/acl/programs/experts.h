// One int8 layer of experts, and what the grouped operators make of it, in plain loops.
#ifndef TESTS_ACL_EXPERTS_H
#define TESTS_ACL_EXPERTS_H

#include "harness.h"

// The groups have 2, 0 and 3 rows, which leaves the last row out.
struct Experts {
    enum { E = 3, M = 6, K = 32, N = 64, GROUPED_ROWS = 5, TOKENS = 4 };

    Tensor x{{M, K}, ACL_INT8}, xScale{{M}, ACL_FLOAT};
    Tensor weight{{E, K, N}, ACL_INT8}, scale{{E, N}, ACL_FLOAT};
    Tensor ends{{E}, ACL_INT64}, counts{{E}, ACL_INT64};

    // For FinalizeRouting, with sharedInputWeight 0.5 and sharedInputOffset 1.
    Tensor shared{{2, N}, ACL_BF16}, logit{{M}, ACL_FLOAT}, rowIndex{{M}, ACL_INT64};

    Experts();
    // The weight again, stored as [E, N, K] and viewed as [E, K, N].
    Tensor transposedWeight() const;

    double product(int64_t row, int64_t column) const;
    void checkRouted(const Tensor &out) const;
    void checkSwiglu(const Tensor &output, const Tensor &outputScale) const;
};

#endif
