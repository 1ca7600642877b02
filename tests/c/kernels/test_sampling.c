/* The bilinear and stencil kernels, against the definition in double precision. */
#include "machines.h"
#include "tensors.h"

#include "kernels/image/bilinear.h"
#include "kernels/image/stencil.h"

enum { HEIGHT = 5, WIDTH = 7, PIXELS = HEIGHT * WIDTH };

static const int64_t channel_counts[] = {1, 3, 16, 37, 131};

static dg_tensor random_matrix(uint64_t *seed, int64_t rows, int64_t columns, double spread)
{
    return random_tensor(seed, (dg_type){DG_FLOAT32, 2, {rows, columns}}, 0, spread);
}

/* Every pixel, by its distance from the point. */
static double interpolate(const float *x, int64_t pixel_stride, double row, double column)
{
    double sum = 0;

    for (int r = 0; r < HEIGHT; r++) {
        for (int c = 0; c < WIDTH; c++) {
            double weight = fmax(1 - fabs(row - r), 0) * fmax(1 - fabs(column - c), 0);
            sum += weight > 0 ? weight * x[(r * WIDTH + c) * pixel_stride] : 0;
        }
    }
    return sum;
}

static void check_bilinear(const dg_machine *machine, int64_t channels, int64_t count, bool is_last)
{
    static const float wild[] = {NAN, INFINITY, -INFINITY, 1e30F, -1, WIDTH};
    const dg_bilinear_kernels *kernels = machine->kernels->bilinear;
    uint64_t seed = 1;
    dg_tensor x = random_matrix(&seed, channels, PIXELS, 1);
    dg_tensor y = random_matrix(&seed, channels, count, 1),
              given = random_matrix(&seed, 3, count, 4);
    dg_bilinear job = {HEIGHT, WIDTH, channels, count, .x = x.data, .y = y.data};

    job.factors = (float *)given.data + 2 * count;
    job.x_stride = is_last ? channels : PIXELS;
    job.y_stride = is_last ? channels : count;
    *(float *)x.data = INFINITY; /* which no point that is far from it may see */
    for (int64_t i = 0; i < 2 * count; i++)
        job.positions[i % 2][i / 2] = i % 7 == 6 ? wild[i / 7 % 6] : (float)element(&given, i) + 2;
    (is_last ? kernels->channels_last : kernels->channels_first)(&job);
    for (int64_t i = 0; i < count; i++) {
        for (int64_t c = 0; c < channels; c++) {
            double sample = interpolate(job.x + c * (is_last ? 1 : PIXELS), is_last ? channels : 1,
                                        job.positions[0][i], job.positions[1][i]);
            assert_close(job.y[is_last ? i * channels + c : c * count + i], sample * job.factors[i],
                         1e-5);
        }
    }
    free(given.data);
    free(y.data);
    free(x.data);
}

static void test_bilinear(const dg_machine *machine)
{
    static const int64_t counts[] = {1, 17, DG_BILINEAR_POINTS};

    for (size_t c = 0; c < DG_COUNT(channel_counts); c++) {
        for (size_t i = 0; i < 2 * DG_COUNT(counts); i++)
            check_bilinear(machine, channel_counts[c], counts[i / 2], i % 2);
    }
}

static void test_stencils(const dg_machine *machine)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < 2 * DG_COUNT(channel_counts); i++) {
        const int64_t channels = channel_counts[i / 2];
        dg_tensor x = random_matrix(&seed, PIXELS, channels, 1);
        dg_tensor y = random_matrix(&seed, 1, channels, 1);
        dg_stencil_term rows[] = {{0, 0.25}, {(PIXELS - WIDTH) * channels, 0.75}};
        dg_stencil_term columns[] = {{channels, -0.5}, {0, 1}, {(WIDTH - 1) * channels, 0.5}};
        dg_stencil stencil = {{rows, 2}, {columns, 3}, i % 2, i % 2 ? -INFINITY : 0};

        machine->kernels->stencil->sample(&stencil, x.data, channels, y.data);
        for (int64_t c = 0; c < channels; c++)
            assert_close(element(&y, c), dg_sample_channel(&stencil, DG_FLOAT32, x.data, c), 1e-6);
        free(y.data);
        free(x.data);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(test_bilinear),
        MACHINE_TEST(test_stencils),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
