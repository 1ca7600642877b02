/* aclnnCtcLoss and its gradient: recursions over a sequence's labels, with blanks around each. */
#include "calls.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

struct ctc {
    const double *log_probs; /* [steps, batch, classes] */
    const int64_t *targets, *input_lengths, *target_lengths;
    int64_t batch, steps, classes, width, blank;
    int64_t target_stride; /* 0 if the sequences' labels follow one another */
    bool zeroes_infinity;
    double *losses, *alphas; /* [batch], [batch, steps, width] */
    /* For the gradient alone. */
    const double *loss_gradients; /* [batch] */
    double *gradients, *beta;     /* like log_probs, [width] */
};

static double log_add(double a, double b)
{
    double larger = a < b ? b : a;
    return isinf(larger) ? larger : larger + log1p(exp(-fabs(a - b)));
}

static int64_t class_of(const struct ctc *ctc, const int64_t *labels, int64_t state)
{
    return state % 2 ? labels[state / 2] : ctc->blank;
}

/* A path stays, moves on, or skips the blank between two different labels. */
static bool may_skip_to(const int64_t *labels, int64_t state)
{
    return state > 2 && state % 2 && labels[state / 2] != labels[state / 2 - 1];
}

static double arriving(const double *previous, const int64_t *labels, int64_t state)
{
    double total = state > 0 ? log_add(previous[state], previous[state - 1]) : previous[0];

    return may_skip_to(labels, state) ? log_add(total, previous[state - 2]) : total;
}

static double log_likelihood(const struct ctc *ctc, int64_t item, const int64_t *labels)
{
    int64_t last = 2 * ctc->target_lengths[item];
    const double *previous = NULL;

    for (int64_t step = 0; step < ctc->input_lengths[item]; step++) {
        const double *scores = ctc->log_probs + (step * ctc->batch + item) * ctc->classes;
        double *alpha = ctc->alphas + (item * ctc->steps + step) * ctc->width;
        for (int64_t state = 0; state <= last && (previous || state < 2); state++)
            alpha[state] = (previous ? arriving(previous, labels, state) : 0) +
                           scores[class_of(ctc, labels, state)];
        previous = alpha;
    }
    if (!previous)
        return last > 0 ? -INFINITY : 0;
    return last > 0 ? log_add(previous[last], previous[last - 1]) : previous[0];
}

/* `beta` is the log-likelihood of the steps after this one, from each state. As in PyTorch, the
 * gradient is that of the logits under a log-softmax. */
static void find_gradients(const struct ctc *ctc, int64_t item, const int64_t *labels, double loss)
{
    int64_t last = 2 * ctc->target_lengths[item];
    double *beta = ctc->beta;

    for (int64_t state = 0; state <= last; state++)
        beta[state] = state < last - 1 ? -INFINITY : 0;
    for (int64_t step = ctc->input_lengths[item] - 1; step >= 0; step--) {
        const double *alpha = ctc->alphas + (item * ctc->steps + step) * ctc->width;
        const double *scores = ctc->log_probs + (step * ctc->batch + item) * ctc->classes;
        double *gradient = ctc->gradients + (scores - ctc->log_probs);
        for (int64_t i = 0; i < ctc->classes; i++)
            gradient[i] = isinf(loss) ? NAN : ctc->loss_gradients[item] * exp(scores[i]);
        for (int64_t state = 0; state <= last; state++) {
            int64_t own = class_of(ctc, labels, state);
            gradient[own] -= ctc->loss_gradients[item] * exp(alpha[state] + beta[state] + loss);
            beta[state] += scores[own];
        }
        for (int64_t state = 0; state < last; state++) {
            beta[state] = log_add(beta[state], beta[state + 1]);
            if (state + 2 <= last && may_skip_to(labels, state + 2))
                beta[state] = log_add(beta[state], beta[state + 2]);
        }
    }
}

static aclnnStatus run_ctc(const char *function, void *context)
{
    const struct ctc *ctc = context;
    const int64_t *labels = ctc->targets;

    for (int64_t i = 0; i < ctc->batch * ctc->steps * ctc->width; i++)
        ctc->alphas[i] = -INFINITY;
    for (int64_t i = 0; ctc->gradients && i < ctc->steps * ctc->batch * ctc->classes; i++)
        ctc->gradients[i] = 0;
    for (int64_t item = 0; item < ctc->batch; item++) {
        for (int64_t i = 0; i < ctc->target_lengths[item]; i++) {
            if (labels[i] < 0 || labels[i] >= ctc->classes)
                return fail(function, ACLNN_ERR_PARAM_INVALID,
                            "targets holds %" PRId64 ", but there are %" PRId64 " classes",
                            labels[i], ctc->classes);
        }
        double loss = -log_likelihood(ctc, item, labels);
        bool is_zeroed = ctc->zeroes_infinity && isinf(loss);
        ctc->losses[item] = is_zeroed ? 0 : loss;
        if (ctc->gradients && !is_zeroed)
            find_gradients(ctc, item, labels, loss);
        labels += ctc->target_stride ? ctc->target_stride : ctc->target_lengths[item];
    }
    return ACLNN_SUCCESS;
}

static struct tensor doubles_like(struct plan *plan, struct tensor out)
{
    dg_descriptor dense = {.dtype = DG_FLOAT64, .rank = out.descriptor.rank};

    memcpy(dense.dims, out.descriptor.dims, sizeof dense.dims);
    return plan_temporary(plan, out.name, dense);
}

/* The row has checked the shapes and the lengths. `losses` and `alphas` are dense doubles. */
static struct ctc read_ctc(struct plan *plan, const aclTensor *logProbs, const aclTensor *targets,
                           const aclIntArray *inputLengths, const aclIntArray *targetLengths,
                           struct tensor losses, struct tensor alphas)
{
    struct tensor scores = plan_copy(plan, TENSOR(plan, logProbs, REQUIRED), DG_FLOAT64);
    struct tensor labels = plan_copy(plan, TENSOR(plan, targets, REQUIRED), DG_INT64);

    if (!plan_is_ok(plan))
        return (struct ctc){0};
    return (struct ctc){
        .log_probs = scores.data,
        .targets = labels.data,
        .input_lengths = INT_ARRAY(plan, inputLengths, REQUIRED).ints,
        .target_lengths = INT_ARRAY(plan, targetLengths, REQUIRED).ints,
        .batch = alphas.descriptor.dims[0],
        .steps = alphas.descriptor.dims[1],
        .classes = scores.descriptor.dims[scores.descriptor.rank - 1],
        .width = alphas.descriptor.dims[2],
        .target_stride = labels.descriptor.rank == 2 ? labels.descriptor.dims[1] : 0,
        .losses = losses.data,
        .alphas = alphas.data,
    };
}

void plan_ctc_loss(struct plan *plan, const aclTensor *logProbs, const aclTensor *targets,
                   const aclIntArray *inputLengths, const aclIntArray *targetLengths, int64_t blank,
                   bool zeroInfinity, const aclTensor *negLogLikelihoodOut,
                   const aclTensor *logAlphaOut)
{
    struct tensor loss_out = TENSOR(plan, negLogLikelihoodOut, REQUIRED);
    struct tensor alpha_out = TENSOR(plan, logAlphaOut, REQUIRED);
    struct tensor losses = doubles_like(plan, loss_out);
    struct tensor alphas = doubles_like(plan, alpha_out);
    struct ctc ctc = read_ctc(plan, logProbs, targets, inputLengths, targetLengths, losses, alphas);

    ctc.blank = blank;
    ctc.zeroes_infinity = zeroInfinity;
    plan_add_kernel(plan, run_ctc, &ctc, sizeof ctc);
    plan_store(plan, losses, loss_out);
    plan_store(plan, alphas, alpha_out);
}

/* The forward recursion is done again: a loss that was zeroed no longer shows that it was infinite.
 */
void plan_ctc_gradient(struct plan *plan, const aclTensor *gradOut, const aclTensor *logProbs,
                       const aclTensor *targets, const aclIntArray *inputLengths,
                       const aclIntArray *targetLengths, const aclTensor *negLogLikelihood,
                       const aclTensor *logAlpha, int64_t blank, bool zeroInfinity,
                       const aclTensor *out)
{
    struct tensor target = TENSOR(plan, out, REQUIRED);
    struct tensor gradients = doubles_like(plan, target);
    struct tensor losses = doubles_like(plan, TENSOR(plan, negLogLikelihood, REQUIRED));
    struct tensor alphas = doubles_like(plan, TENSOR(plan, logAlpha, REQUIRED));
    struct ctc ctc = read_ctc(plan, logProbs, targets, inputLengths, targetLengths, losses, alphas);
    dg_descriptor states = {.dtype = DG_FLOAT64, .rank = 1, .dims = {ctc.width}};

    ctc.blank = blank;
    ctc.zeroes_infinity = zeroInfinity;
    ctc.loss_gradients = plan_copy(plan, TENSOR(plan, gradOut, REQUIRED), DG_FLOAT64).data;
    ctc.gradients = gradients.data;
    ctc.beta = plan_temporary(plan, target.name, states).data;
    plan_add_kernel(plan, run_ctc, &ctc, sizeof ctc);
    plan_store(plan, gradients, target);
}
