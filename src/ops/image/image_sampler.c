#include "ops/image/image_sampler.h"

/* Putting the channels last pays unless there are so many input elements for each sample. */
enum { MOST_ELEMENTS_PER_SAMPLE = 16 };

static bool is_worth_staging(const dg_type *x, const dg_type *y)
{
    return x->dtype != DG_FLOAT64 &&
           dg_type_count(x) <= MOST_ELEMENTS_PER_SAMPLE * dg_type_count(y);
}

bool dg_open_sampler(const dg_run *run, bool tuned, int64_t terms, dg_image_sampler *sampler)
{
    const dg_type *x = &run->in[0]->type, *y = &run->out[0]->type;

    *sampler = (dg_image_sampler){
        .run = run,
        .is_staged = tuned && is_worth_staging(x, y),
        .images = {run->in[0]->data, run->out[0]->data},
        .x = dg_image_strides_of(run->node, x),
        .y = dg_image_strides_of(run->node, y),
        .terms_each =
            terms + 2 * DG_CACHE_LINE / (int64_t)sizeof(dg_stencil_term), /* share no line */
    };
    sampler->terms = dg_run_scratch_matrix(run, run->machine->team.size,
                                           (size_t)sampler->terms_each * sizeof(dg_stencil_term));
    if (!sampler->terms || !sampler->is_staged)
        return sampler->terms != NULL;

    sampler->x.pixel = sampler->y.pixel = x->dims[1];
    sampler->x.channel = sampler->y.channel = 1;
    return dg_stage_images(run, &sampler->images);
}

void dg_sample_pixel(const dg_image_sampler *sampler, const dg_stencil *stencil, int64_t x_image,
                     int64_t y_image, int64_t y_pixel)
{
    const dg_type *type = &sampler->run->in[0]->type;
    const void *x = sampler->images.x;
    void *y = sampler->images.y;
    int64_t from = dg_image_offset(&sampler->x, x_image, 0, 0);
    int64_t to = dg_image_offset(&sampler->y, y_image, y_pixel, 0);

    if (sampler->is_staged) {
        sampler->run->machine->kernels->stencil->sample(stencil, (const float *)x + from,
                                                        type->dims[1], (float *)y + to);
        return;
    }
    for (int64_t channel = 0; channel < type->dims[1]; channel++) {
        if (type->dtype == DG_FLOAT32)
            ((float *)y)[to] = (float)dg_sample_channel(stencil, DG_FLOAT32, x, from);
        else
            dg_store_double(type->dtype, y, to, dg_sample_channel(stencil, type->dtype, x, from));
        from += sampler->x.channel;
        to += sampler->y.channel;
    }
}
