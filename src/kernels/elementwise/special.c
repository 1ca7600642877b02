#include "kernels/elementwise/special.h"

#include <math.h>

/* Winitzki's approximation, refined by Halley's method. Near 1, erfc keeps the digits. */
double dg_erfinv(double x)
{
    double size = fabs(x);

    if (!(size < 1))
        return size == 1 ? x * INFINITY : NAN;

    double w = log((1 - size) * (1 + size)), middle = 2 / (M_PI * 0.147) + w / 2;
    double y = size < 1e-3 ? size / M_2_SQRTPI : sqrt(sqrt(middle * middle - w / 0.147) - middle);
    for (int i = 0; i < 3; i++) {
        double excess = size < 0.5 ? erf(y) - size : (1 - size) - erfc(y);
        y -= excess / (M_2_SQRTPI * exp(-y * y) + y * excess);
    }
    return copysign(y, x);
}

double dg_lgamma(double x)
{
    int sign;
    return lgamma_r(x, &sign);
}

/* Reflected if it is negative, and raised to 10, from where the asymptotic series holds. */
double dg_digamma(double x)
{
    static const double terms[] = {1.0 / 12,  -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                   1.0 / 252, -1.0 / 120,     1.0 / 12};
    double sum = 0, series = 0;

    if (x == 0)
        return -1 / x;
    if (x < 0) {
        if (x == floor(x))
            return NAN;
        sum = -M_PI / tan(M_PI * (x - rint(x)));
        x = 1 - x;
    }
    while (x < 10)
        sum -= 1 / x++;
    for (int i = 0; i < (int)(sizeof terms / sizeof *terms); i++)
        series = (series + terms[i]) / (x * x);
    return sum + log(x) - 0.5 / x - series;
}
