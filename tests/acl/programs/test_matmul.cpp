#include "aclnnop/aclnn_matmul.h"
#include "harness.h"

void test()
{
    Tensor self({2, 5, 17}, ACL_FLOAT16, {200, 20, 1}, 3), mat2({17, 19}, ACL_FLOAT16);
    Tensor transposed({17, 19}, ACL_FLOAT16, {1, 17}), out({2, 5, 19}, ACL_FLOAT16, {95, 1, 5});

    self.fill();
    transposed.fill(0.5);
    CHECK_OK(RUN(aclnnMatmul, self, transposed, out, 1));
    checkProduct(self, transposed, out);

    mat2.fill(0.25);
    CHECK_OK(RUN(aclnnMatmul, self, mat2.castToNz(), out, 0));
    checkProduct(self, mat2, out);

    Tensor shallow({16, 19}, ACL_FLOAT16);
    CHECK_REFUSED(PREPARE(aclnnMatmul, self, shallow, out, 0), 161002,
                  "which cannot be multiplied");
}
