#include "aclnnop/aclnn_mm.h"
#include "aclnnop/aclnn_permute.h"
#include "harness.h"

void test()
{
    Tensor a({3, 33}, ACL_BF16, {1, 3}), b({33, 18}, ACL_BF16), out({3, 18}, ACL_BF16);

    a.fill();
    b.fill(0.5);
    CHECK_OK(RUN(aclnnMm, a, b.transformToNz(), out, 0));
    checkProduct(a, b, out);

    Tensor batched({1, 3, 33}, ACL_BF16);
    CHECK_REFUSED(PREPARE(aclnnMm, batched, b, out, 0), 161002, "self has rank 3");
}
