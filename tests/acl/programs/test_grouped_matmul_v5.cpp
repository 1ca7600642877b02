#include "aclnnop/aclnn_grouped_matmul_v5.h"
#include "experts.h"

static aclnnStatus multiply(aclTensorList *x, aclTensorList *weight, aclTensorList *bias,
                            aclTensorList *scale, aclTensorList *tokenScale, const Tensor &groups,
                            int64_t groupListType, Tensor &out)
{
    return RUN(aclnnGroupedMatmulV5, x, weight, bias, scale, nullptr, nullptr, nullptr, tokenScale,
               groups, nullptr, nullptr, nullptr, 3, 0, groupListType, 0, nullptr, out.list(),
               nullptr, nullptr);
}

static void multipliesFloats()
{
    Tensor x({3, 2}, ACL_FLOAT16), weight({2, 2, 2}, ACL_FLOAT16), bias({2, 2}, ACL_FLOAT16);
    Tensor groups({2}, ACL_INT64), out({3, 2}, ACL_FLOAT16);
    const double expected[] = {17, 30, 1, 10, 37, 46};

    x.set({1, 2, 3, -4, 5, 6});
    weight.set({1, 2, 3, 4, -1, 0, 2, 1});
    bias.set({10, 20, 30, 40});
    groups.set({2, 1});
    CHECK_OK(multiply(x.list(), weight.list(), bias.list(), nullptr, nullptr, groups, 1, out));
    for (int64_t i = 0; i < 6; i++)
        CHECK_EQUAL(out.at(i), expected[i]);

    const aclTensor *both[] = {x, x};
    aclTensorList *two = aclCreateTensorList(both, 2);
    CHECK_REFUSED(multiply(two, weight.list(), nullptr, nullptr, nullptr, groups, 1, out), 161002,
                  "but the result is float16[6, 2]");
    CHECK_REFUSED(multiply(x.list(), weight.list(), nullptr, nullptr, nullptr, groups, 7, out),
                  161002, "groupListType is 7");
    CHECK_OK(aclDestroyTensorList(two));
}

static void multipliesInt8(Experts &layer, Tensor weight)
{
    Tensor out({Experts::M, Experts::N}, ACL_FLOAT);

    CHECK_OK(multiply(layer.x.list(), weight.list(), nullptr, layer.scale.list(),
                      layer.xScale.list(), layer.ends, 0, out));
    for (int64_t i = 0; i < out.shape.product(); i++)
        CHECK_EQUAL(out.at(i), layer.product(i / Experts::N, i % Experts::N));

    CHECK_REFUSED(multiply(layer.x.list(), weight.list(), nullptr, layer.scale.list(),
                           layer.scale.list(), layer.ends, 0, out),
                  161002, "perTokenScaleOptional has shape [3, 64]");
    CHECK_REFUSED(
        multiply(layer.x.list(), weight.list(), nullptr, nullptr, nullptr, layer.ends, 0, out),
        161001, "scale is missing");
}

void test()
{
    Experts layer;

    multipliesFloats();
    multipliesInt8(layer, layer.transposedWeight());
    multipliesInt8(layer, layer.weight.castToNz());
}
