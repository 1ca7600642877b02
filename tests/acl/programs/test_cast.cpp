#include "aclnnop/aclnn_cast.h"
#include "harness.h"

void test()
{
    Tensor self({2, 2}, ACL_FLOAT, {1, 2}), half({2, 2}, ACL_FLOAT16), whole({2, 2}, ACL_INT32);

    self.set({1.5, -2.75, 2049, 2051});
    CHECK_OK(RUN(aclnnCast, self, ACL_FLOAT16, half));
    CHECK_OK(RUN(aclnnCast, self, ACL_INT32, whole));
    const double rounded[] = {1.5, -2.75, 2048, 2052}, truncated[] = {1, -2, 2049, 2051};
    for (int64_t i = 0; i < 4; i++) {
        CHECK_EQUAL(half.at(i), rounded[i]);
        CHECK_EQUAL(whole.at(i), truncated[i]);
    }

    Tensor complex({2, 2}, ACL_COMPLEX64), text({2, 2}, ACL_STRING);
    CHECK_REFUSED(PREPARE(aclnnCast, self, ACL_INT32, half), 161002, "dtype is int32, but out is");
    CHECK_REFUSED(PREPARE(aclnnCast, complex, ACL_FLOAT16, half), 161002, "\"self\") is complex64");
    CHECK_REFUSED(PREPARE(aclnnCast, text, ACL_FLOAT16, half), 161002, "self has dtype 13");
}
