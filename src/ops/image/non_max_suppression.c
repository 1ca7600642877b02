/* NonMaxSuppression: for each image and class, goes through the boxes from the best score down, and
 * keeps those that overlap no kept one too much. */
#include "base/watch.h"
#include "ops/movement.h"

#include <math.h>

enum { BOXES, SCORES, MOST_KEPT, IOU_THRESHOLD, SCORE_THRESHOLD };
enum { SCORES_PER_RANGE = 4096, BOXES_PER_CHECK = 1024 };

static dg_status suppression_infer(const dg_infer *infer)
{
    const dg_type *boxes = infer->in[BOXES].type;
    int64_t is_centred = dg_attr_int(infer->node, "center_point_box");
    dg_dim dims[] = {DG_DIM_UNKNOWN, DG_DIM_UNKNOWN, 4};

    infer->out[0].type = (dg_type){DG_INT64, 2, {DG_DIM_UNKNOWN, 3}};
    if (is_centred != 0 && is_centred != 1)
        return dg_refuse_attr(infer, "center_point_box", "0 or 1");
    for (int i = MOST_KEPT; i <= SCORE_THRESHOLD; i++) { /* an empty one counts as left out */
        if (dg_dims_provably_differ(dg_operand_count(infer, i), 0) &&
            dg_check_one_element(infer, i) != DG_OK)
            return infer->err->status;
    }
    if (dg_require_shape(infer, BOXES, 3, dims) != DG_OK)
        return infer->err->status;
    dims[0] = boxes->rank == 3 ? boxes->dims[0] : DG_DIM_UNKNOWN;
    dims[2] = boxes->rank == 3 ? boxes->dims[1] : DG_DIM_UNKNOWN;
    return dg_require_shape(infer, SCORES, 3, dims);
}

/* ---- Candidates, in a heap: often only the first few are needed ---- */

struct candidate {
    float score;
    int64_t index;
};

static bool comes_before(struct candidate a, struct candidate b)
{
    return (a.score > b.score) | ((a.score == b.score) & (a.index < b.index));
}

static void sift_down(struct candidate *heap, int64_t count, int64_t at, struct candidate moved)
{
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && comes_before(heap[child + 1], heap[child]);
        if (!comes_before(heap[child], moved))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

/* Without a threshold, a NaN counts as the lowest score. */
static int64_t build_heap(const float *scores, int64_t n_boxes, const float *threshold,
                          struct candidate *heap)
{
    int64_t count = 0;

    for (int64_t i = 0; i < n_boxes; i++) {
        heap[count] = (struct candidate){isnan(scores[i]) ? -INFINITY : scores[i], i};
        count += !threshold || scores[i] > *threshold;
    }
    for (int64_t at = count / 2 - 1; at >= 0; at--)
        sift_down(heap, count, at, heap[at]);
    return count;
}

/* ---- Boxes ---- */

struct box {
    float low[2], high[2], area;
};

static float lesser(float a, float b)
{
    return a < b ? a : b;
}

static float greater(float a, float b)
{
    return b < a ? a : b;
}

/* A NaN reaches the area, so that the box overlaps nothing. */
static struct box box_of(const float *given, bool is_centred)
{
    struct box box = {.area = 1};

    for (int i = 0; i < 2; i++) {
        float a = given[i], b = given[2 + i];
        box.low[i] = is_centred ? a - b / 2 : a < b ? a : b;
        box.high[i] = is_centred ? a + b / 2 : a < b ? b : a;
        box.area *= box.high[i] - box.low[i];
    }
    return box;
}

/* Boxes that have been kept, side by side so that the compiler makes vectors of them. Those that
 * are still zero overlap nothing. */
enum { BUNDLE = 8 };
struct bundle {
    float low[2][BUNDLE], high[2][BUNDLE], area[BUNDLE];
};

static void keep_box(struct bundle *kept, int64_t index, struct box box)
{
    struct bundle *bundle = &kept[index / BUNDLE];

    if (index % BUNDLE == 0)
        *bundle = (struct bundle){0};
    for (int i = 0; i < 2; i++) {
        bundle->low[i][index % BUNDLE] = box.low[i];
        bundle->high[i][index % BUNDLE] = box.high[i];
    }
    bundle->area[index % BUNDLE] = box.area;
}

static bool overlaps_any(struct box box, const struct bundle *kept, int64_t count, float threshold)
{
    int overlaps = 0;

    for (const struct bundle *other = kept; count > 0 && !overlaps; other++, count -= BUNDLE) {
        for (int i = 0; i < BUNDLE; i++) {
            float width =
                lesser(box.high[0], other->high[0][i]) - greater(box.low[0], other->low[0][i]);
            float height =
                lesser(box.high[1], other->high[1][i]) - greater(box.low[1], other->low[1][i]);
            float share = width * height / (box.area + other->area[i] - width * height);

            overlaps |= (lesser(width, height) > 0) & (share > threshold);
        }
    }
    return overlaps;
}

/* ---- A task is one class of one image ---- */

struct problem {
    const dg_run *run;
    int64_t n_classes, n_boxes, most_kept, n_bundles;
    bool is_centred;
    float iou_threshold;
    const float *score_threshold; /* or NULL */
    struct candidate *heaps;      /* [workers][n_boxes] */
    struct bundle *kept;          /* [workers][n_bundles] */
    int64_t *chosen;              /* [tasks][most_kept] */
    int64_t *counts;              /* [tasks] */
};

static void choose_boxes(const struct problem *problem, int64_t task, int worker)
{
    const dg_run *run = problem->run;
    const float *boxes = run->in[BOXES]->data, *scores = run->in[SCORES]->data;
    struct candidate *heap = problem->heaps + worker * problem->n_boxes;
    struct bundle *kept = problem->kept + worker * problem->n_bundles;
    int64_t count = 0, left = build_heap(scores + task * problem->n_boxes, problem->n_boxes,
                                         problem->score_threshold, heap);

    boxes += task / problem->n_classes * problem->n_boxes * 4;
    while (left > 0 && count < problem->most_kept) {
        int64_t index = heap->index;
        struct box box = box_of(boxes + 4 * index, problem->is_centred);

        if (--left % BOXES_PER_CHECK == 0 && dg_watch_has_stopped(run->machine->team.watch, worker))
            break;
        sift_down(heap, left, 0, heap[left]);
        if (!overlaps_any(box, kept, count, problem->iou_threshold)) {
            problem->chosen[task * problem->most_kept + count] = index;
            keep_box(kept, count++, box);
        }
    }
    problem->counts[task] = count;
}

static void choose_in_range(void *context, int64_t begin, int64_t end, int worker)
{
    for (int64_t task = begin; task < end; task++)
        choose_boxes(context, task, worker);
}

static dg_status list_chosen(const struct problem *problem, int64_t n_tasks)
{
    const dg_run *run = problem->run;
    int64_t total = 0;

    for (int64_t task = 0; task < n_tasks; task++)
        total += problem->counts[task];
    if (dg_run_size_output(run, 0, &(dg_type){DG_INT64, 2, {total, 3}}) != DG_OK)
        return run->err->status;

    int64_t *row = run->out[0]->data;
    for (int64_t task = 0; task < n_tasks; task++) {
        for (int64_t i = 0; i < problem->counts[task]; i++, row += 3) {
            row[0] = task / problem->n_classes;
            row[1] = task % problem->n_classes;
            row[2] = problem->chosen[task * problem->most_kept + i];
        }
    }
    return DG_OK;
}

static const void *setting(const dg_run *run, int input)
{
    return run->in[input] && dg_type_count(&run->in[input]->type) > 0 ? run->in[input]->data : NULL;
}

static dg_status suppression_reference(const dg_run *run)
{
    const dg_dim *dims = run->in[SCORES]->type.dims;
    const int64_t *most_kept = setting(run, MOST_KEPT), workers = run->machine->team.size;
    const float *iou_threshold = setting(run, IOU_THRESHOLD);
    struct problem problem = {
        .run = run,
        .n_classes = dims[1],
        .n_boxes = dims[2],
        .most_kept = most_kept ? dg_min(*most_kept, dims[2]) : 0,
        .is_centred = dg_attr_int(run->node, "center_point_box"),
        .iou_threshold = iou_threshold ? *iou_threshold : 0,
        .score_threshold = setting(run, SCORE_THRESHOLD),
    };

    if (!(problem.iou_threshold >= 0 && problem.iou_threshold <= 1))
        return dg_run_fail(run, DG_ERR_VALUE, "iou_threshold is %g, but must be from 0 to 1",
                           problem.iou_threshold);
    if (problem.most_kept <= 0 || dg_type_count(&run->in[SCORES]->type) == 0)
        return list_chosen(&problem, 0);

    int64_t n_tasks = dims[0] * dims[1];
    problem.heaps = dg_run_scratch_matrix(run, workers, (size_t)dims[2] * sizeof *problem.heaps);
    problem.n_bundles = dg_ceil_div(problem.most_kept, BUNDLE);
    problem.kept = dg_run_scratch_matrix(run, workers * problem.n_bundles, sizeof *problem.kept);
    problem.chosen = dg_run_scratch_matrix(run, n_tasks * problem.most_kept, sizeof(int64_t));
    problem.counts = dg_run_scratch_matrix(run, n_tasks, sizeof(int64_t));
    if (!problem.heaps || !problem.kept || !problem.chosen || !problem.counts)
        return run->err->status;
    memset(problem.counts, 0, (size_t)n_tasks * sizeof(int64_t)); /* a watch may skip tasks */
    dg_parallel_ranges(&run->machine->team, n_tasks, dg_ceil_div(SCORES_PER_RANGE, dims[2]),
                       choose_in_range, &problem);
    return list_chosen(&problem, n_tasks);
}

const dg_op_def dg_op_non_max_suppression = {
    .name = "NonMaxSuppression",
    .summary = "The best boxes of each image and class that do not overlap too much",
    .since_opset = 10,
    .inputs = DG_PORTS({"boxes", DG_TYPE(DG_FLOAT32)}, {"scores", DG_TYPE(DG_FLOAT32)},
                       {"max_output_boxes_per_class", DG_TYPE(DG_INT64), .flags = DG_OPTIONAL},
                       {"iou_threshold", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL},
                       {"score_threshold", DG_TYPE(DG_FLOAT32), .flags = DG_OPTIONAL}),
    .outputs = DG_PORTS({"selected_indices", DG_TYPE(DG_INT64)}),
    .attrs = DG_ATTRS({DG_INT("center_point_box", 0)}),
    .why_no_sharding = "the size of its result depends on all the boxes",
    .infer = suppression_infer,
    .reference = suppression_reference,
};
