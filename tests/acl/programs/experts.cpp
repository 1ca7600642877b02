#include "experts.h"

#include <cmath>

Experts::Experts()
{
    x.fill();
    xScale.fill(0.25);
    xScale.put(0, 1);
    weight.fill();
    scale.fill(0.03125);
    ends.set({2, 2, 5});
    counts.set({2, 0, 3});
    shared.fill();
    logit.set({0.5, 1, 2, 0.25, -1, 3});
    rowIndex.set({3, 0, 3, 1, 0, 2});
}

Tensor Experts::transposedWeight() const
{
    Tensor copy({E, K, N}, ACL_INT8, {K * N, 1, K});

    for (int64_t i = 0; i < weight.shape.product(); i++)
        copy.put(i, weight.at(i));
    return copy;
}

double Experts::product(int64_t row, int64_t column) const
{
    int64_t expert = row < 2 ? 0 : 2;
    double sum = 0;

    for (int64_t k = 0; k < K && row < GROUPED_ROWS; k++)
        sum += x(row, k) * weight(expert, k, column);
    return sum * xScale.at(row) * scale(expert, column);
}

void Experts::checkRouted(const Tensor &out) const
{
    for (int64_t n = 0; n < N; n++) {
        double sums[TOKENS] = {0, 0.5 * shared(0, n), 0.5 * shared(1, n), 0};
        for (int64_t row = 0; row < GROUPED_ROWS; row++)
            sums[static_cast<int>(rowIndex.at(row))] += product(row, n) * logit.at(row);
        for (int64_t token = 0; token < TOKENS; token++)
            CHECK_NEAR(out(token, n), sums[token], 1e-6);
    }
}

void Experts::checkSwiglu(const Tensor &output, const Tensor &outputScale) const
{
    for (int64_t row = 0; row < M; row++) {
        double values[N / 2], largest = 0;
        for (int64_t n = 0; n < N / 2; n++) {
            double gate = product(row, n);
            values[n] = gate / (1 + std::exp(-gate)) * product(row, N / 2 + n);
            largest = std::fmax(largest, std::fabs(values[n]));
        }
        CHECK_NEAR(outputScale.at(row) * 127, largest, 1e-5);
        for (int64_t n = 0; n < N / 2; n++)
            CHECK_NEAR(output(row, n) - (largest > 0 ? values[n] * 127 / largest : 0), 0, 0.501);
    }
}
