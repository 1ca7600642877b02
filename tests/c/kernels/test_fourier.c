/* The Fourier transform, against its definition. */
#include "machines.h"
#include "tensors.h"

#include "kernels/signal/fourier.h"

#include <complex.h>

static void check(const dg_machine *machine, int64_t n_lines, int64_t length)
{
    uint64_t seed = 1;
    dg_type type = {DG_FLOAT64, 3, {n_lines, length, 2}};
    dg_tensor x = random_tensor(&seed, type, 0, 1), y = random_tensor(&seed, type, 0, 1);
    const double complex *samples = x.data, *results = y.data;
    dg_fourier job = {DG_FLOAT64, n_lines, 1, length, {x.data, true, length, length, 0, 1}};

    job.out = job.in;
    job.out.data = y.data;
    assert_true(dg_fourier_run(machine, &job));
    for (int64_t i = 0; i < n_lines * length; i++) {
        int64_t k = i % length;
        double complex sum = 0;

        for (int64_t j = 0; j < length; j++)
            sum += samples[i - k + j] *
                   cexp(-2 * M_PI * I * (double)(j * k % length) / (double)length);
        assert_close(cabs(results[i] - sum), 0, 1e-12);
    }
    free(x.data);
    free(y.data);
    dg_scratch_reset(machine->scratch);
}

static void test_lengths(const dg_machine *machine)
{
    for (int64_t length = 1; length <= 50; length++)
        check(machine, length % 11 + 1, length);
    check(machine, 1, 360);
}

int main(void)
{
    const struct CMUnitTest tests[] = {MACHINE_TEST(test_lengths)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
