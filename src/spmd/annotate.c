/* Annotations name the tensors of the user's file. This finds them in the graph that the passes
 * left. One whose tensor is gone is carried forward through the original nodes, by their rules, to
 * the nearest tensors that are still there: so it follows a weight through a folded Transpose. */
#include "base/map.h"
#include "base/suggest.h"
#include "spmd/planner.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

typedef DG_LIST(dg_seed) seed_list;

typedef struct annotator {
    dg_planner *planner;
    const dg_value **originals; /* by id */
    int n_originals;
    dg_map originals_by_name, survivors_by_name;
    const dg_seed **given; /* by the original's id: its first annotation */
    seed_list orphans;     /* on originals that are gone */
} annotator;

static void add_name(annotator *work, dg_map *map, const char *name, const dg_value *value)
{
    work->planner->out_of_memory |= !dg_map_put_name(map, name, (void *)value);
}

/* What a pass makes on the way to a result may share its name, but the result comes last. */
static void index_names(annotator *work, const dg_graph *graph, dg_map *map)
{
    for (const dg_node *node = graph->first; node; node = node->next) {
        for (int i = 0; i < dg_count_operands(node); i++) {
            const dg_value *value = dg_operand_value(node, i);
            if (value && value->uses && (value->constant || value->producer == node))
                add_name(work, map, value->name, value);
        }
    }
    for (int i = 0; i < graph->n_outputs; i++)
        add_name(work, map, graph->outputs[i].name, graph->outputs[i].use.value);
    for (int i = 0; i < graph->n_inputs; i++)
        add_name(work, map, graph->inputs[i].value->name, graph->inputs[i].value);
}

static const dg_value *survivor_of(const annotator *work, const dg_value *original)
{
    const dg_value *value = dg_map_get_name(&work->survivors_by_name, original->name);

    if (!value || value->type.rank != original->type.rank ||
        dg_shapes_provably_differ(&value->type, &original->type))
        return NULL;
    return value;
}

/* NULL if the value can be cut as the sharding says. */
static const char *obstacle_to(const dg_sharding *sharding, const dg_value *value)
{
    for (int axis = 0; axis < sharding->rank; axis++) {
        if (sharding->dims_mapping[axis] == DG_UNCUT)
            continue;
        if (value->type.format != DG_FORMAT_ND)
            return "a tensor in a tiled format cannot be cut";
        if (value->type.dims[axis] == DG_DIM_UNKNOWN)
            return "an axis whose size depends on data cannot be cut";
    }
    return NULL;
}

/* The first annotation of a value stands. */
static void add_seed(annotator *work, dg_seed seed)
{
    dg_planner *planner = work->planner;
    dg_wish *wish = dg_wish_of(planner, seed.value);
    const char *obstacle = obstacle_to(&seed.sharding, seed.value);

    if (obstacle) {
        dg_planner_note(planner, DG_NOTE_IGNORED, seed.value->name, "%s: %s", seed.origin,
                        obstacle);
    } else if (seed.use || !wish->is_annotated) {
        wish->is_annotated |= !seed.use;
        planner->out_of_memory |= !DG_LIST_PUSH(&planner->seeds, seed);
    }
}

/* The seed's value is an original. */
static void annotate(annotator *work, dg_seed seed)
{
    dg_planner *planner = work->planner;
    const dg_seed **given = &work->given[seed.value->id];
    const dg_value *survivor = survivor_of(work, seed.value);

    if (*given) {
        if (!dg_shardings_equal(&(*given)->sharding, &seed.sharding))
            dg_planner_note(planner, DG_NOTE_CONFLICT, seed.value->name, "%s has priority over %s",
                            (*given)->origin, seed.origin);
        return;
    }
    *given = dg_arena_copy(&planner->plan->arena, &seed, 1, sizeof seed);
    planner->out_of_memory |= !*given || (!survivor && !DG_LIST_PUSH(&work->orphans, seed));
    seed.value = survivor;
    if (survivor)
        add_seed(work, seed);
}

/* ---- Globs ---- */

/* From the typed text to the name; or, if that is nearer, to a part of it that starts a word. */
static size_t distance_to(const char *typed, const char *name, bool may_be_part)
{
    dg_suggestion suggestion = {.typed = typed};

    dg_suggestion_offer(&suggestion, name);
    for (const char *start = name; may_be_part && *start; start++) {
        if (start > name && isalnum((unsigned char)start[-1]))
            continue;
        dg_text part = {0};
        dg_text_append(&part, "%.*s", (int)strlen(typed), start);
        dg_suggestion_offer(&suggestion, part.text);
    }
    return suggestion.distance;
}

static dg_status refuse_unmatched(const annotator *work, const char *glob, dg_error *err)
{
    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    dg_text bare = {0};

    for (const char *each = glob; *each && !dg_text_is_full(&bare); each++) {
        if (*each != '*')
            dg_text_append(&bare, "%c", *each);
    }
    for (int id = 0; id < work->n_originals; id++) {
        const dg_value *value = work->originals[id];
        size_t distance = value && value->uses
                              ? distance_to(bare.text, value->name, strchr(glob, '*'))
                              : SIZE_MAX;
        if (distance < least) {
            least = distance;
            nearest = value->name;
        }
    }
    dg_fail(err, DG_ERR_ARGUMENT, "no tensor's name matches");
    if (nearest)
        dg_fail_append(err, "; the nearest is \"%s\"", nearest);
    return err->status;
}

/* A glob such as *.weight may also match vectors, so it applies to the matches of its own rank. */
static dg_status apply_glob(annotator *work, const dg_shard_glob *glob, dg_seed seed, dg_error *err)
{
    const dg_value *misfit = NULL;
    int n_fits = 0, n_misfits = 0;

    if (dg_parse_mapping(glob->mapping, work->planner->mesh, &seed.sharding, &seed.open_axes, err))
        return err->status;
    for (int id = 0; id < work->n_originals; id++) {
        seed.value = work->originals[id];
        if (!seed.value || !seed.value->uses || !dg_glob_matches(glob->glob, seed.value->name))
            continue;
        if (seed.value->type.rank != seed.sharding.rank) {
            misfit = n_misfits++ ? misfit : seed.value;
            continue;
        }
        const char *obstacle = obstacle_to(&seed.sharding, seed.value);
        if (obstacle)
            return dg_fail(err, DG_ERR_ARGUMENT, "\"%s\": %s", seed.value->name, obstacle);
        annotate(work, seed);
        n_fits++;
    }

    if (!misfit)
        return n_fits ? DG_OK : refuse_unmatched(work, glob->glob, err);
    if (n_fits == 0)
        return dg_fail(
            err, DG_ERR_ARGUMENT, "the mapping is for rank %d, but \"%s\" is %s",
            seed.sharding.rank, misfit->name,
            dg_type_text(work->planner->plan->graph->model->symbols, &misfit->type).text);
    dg_planner_note(work->planner, DG_NOTE_IGNORED, misfit->name,
                    "%s leaves out the matches whose rank is not %d, %d in all", seed.origin,
                    seed.sharding.rank, n_misfits);
    return DG_OK;
}

/* ---- The model's own fields ---- */

/* The first configuration for as many devices as the mesh has ranks. */
static const char *fitting_configuration(const dg_device_specs *specs, const dg_mesh *mesh)
{
    for (int i = 0; i < specs->n_configurations; i++) {
        if (specs->configurations[i].n_devices == dg_mesh_count_ranks(mesh))
            return specs->configurations[i].name;
    }
    return NULL;
}

/* A spec of an input binds that reader. If there is no other, and the tensor comes from no node,
 * it may as well be held so. False if the spec is left to stand for the tensor itself. */
static bool bind_reader(annotator *work, const char *reader, dg_seed seed)
{
    bool is_bound = false;

    seed.value = survivor_of(work, seed.value);
    if (!seed.value || (!seed.value->producer && dg_has_one_use(seed.value) &&
                        !dg_wish_of(work->planner, seed.value)->is_annotated))
        return false;
    for (seed.use = seed.value->uses; seed.use; seed.use = seed.use->next) {
        if (seed.use->node && strcmp(seed.use->node->name, reader) == 0) {
            add_seed(work, seed);
            is_bound = true;
        }
    }
    return is_bound;
}

static void apply_spec(annotator *work, const dg_device_spec *spec, dg_seed seed)
{
    const char *problem = spec->problem;

    if (!problem)
        seed.value = dg_map_get_name(&work->originals_by_name, spec->tensor);
    if (!problem && !seed.value)
        problem = "nothing reads the tensor";
    if (!problem)
        problem =
            dg_match_device_spec(spec, work->planner->mesh, seed.value->type.rank, &seed.sharding);

    if (problem)
        dg_planner_note(work->planner, DG_NOTE_IGNORED, spec->tensor ? spec->tensor : spec->node,
                        "%s: %s", seed.origin, problem);
    else if (!spec->is_input || !bind_reader(work, spec->node, seed))
        annotate(work, seed);
}

static void apply_device_specs(annotator *work, size_t priority)
{
    dg_planner *planner = work->planner;
    const dg_device_specs *specs = &planner->plan->graph->model->device_specs;
    const char *chosen = fitting_configuration(specs, planner->mesh);

    if (!chosen && specs->first)
        dg_planner_note(planner, DG_NOTE_IGNORED, NULL,
                        "the model has sharding specs, but no configuration of %d devices",
                        dg_mesh_count_ranks(planner->mesh));
    if (!chosen)
        return;

    dg_seed seed = {.priority = priority,
                    .origin = dg_planner_text(planner, "configuration \"%s\"", chosen)};
    dg_map stages = {0}; /* by the node's name */
    for (const dg_device_spec *spec = specs->first; spec; spec = spec->next) {
        if (strcmp(spec->configuration, chosen) != 0)
            continue;
        if (spec->tensor)
            apply_spec(work, spec, seed);
        else
            planner->out_of_memory |= !dg_map_put_name(&stages, spec->node, (void *)&spec->stage);
    }
    for (size_t i = 0; i < planner->n_sites; i++)
        planner->sites[i].declared_stage = dg_map_get_name(&stages, planner->sites[i].node->name);
    dg_map_free(&stages);
}

/* ---- Tensors that are gone ---- */

/* Pushes what the seed makes of each output of one of its readers. */
static void carry_through(dg_planner *planner, const dg_use *use, dg_seed seed, seed_list *stack)
{
    const dg_node *node = use->node;
    dg_sharding *in = dg_planner_alloc(planner, (size_t)node->n_inputs, sizeof *in);
    bool was_whole = dg_sharding_is_whole(&seed.sharding);
    dg_sharding_rule rule;

    if (!in || !dg_sharding_rule_of(node, DG_WHOLE_GRAPH, &planner->plan->arena, &rule)) {
        planner->out_of_memory = true;
        return;
    }
    for (int i = 0; i < node->n_inputs; i++)
        in[i] = i == use->index ? seed.sharding : dg_sharding_whole(rule.in[i].rank);
    dg_merged merged = dg_merge(&rule, planner->mesh, in, NULL);

    for (int i = 0; i < node->n_outputs; i++) {
        seed.value = node->outputs[i];
        seed.sharding = dg_merged_sharding(&rule, &merged, node->n_inputs + i);
        seed.sharding.partial = 0;
        seed.sharding.kind = DG_PARTIAL_NONE;
        if (was_whole || !dg_sharding_is_whole(&seed.sharding))
            planner->out_of_memory |= !DG_LIST_PUSH(stack, seed);
    }
}

/* A weight is closed as its source was. Any other tensor has further operands to answer to. */
static void land_on(annotator *work, const dg_value *survivor, dg_seed seed)
{
    bool stays_closed = survivor->constant && !seed.open_axes;

    seed.value = survivor;
    seed.open_axes = stays_closed ? 0 : ~0U;
    add_seed(work, seed);
}

/* False if it reaches no tensor that is still there, nor one that has an annotation already. */
static bool carry(annotator *work, const dg_seed *orphan)
{
    dg_planner *planner = work->planner;
    seed_list stack = {0};
    bool has_landed = false;

    planner->out_of_memory |= !DG_LIST_PUSH(&stack, *orphan);
    while (stack.count > 0) {
        dg_seed seed = stack.at[--stack.count];
        const dg_value *survivor = survivor_of(work, seed.value);
        bool is_taken = seed.value != orphan->value && work->given[seed.value->id];

        has_landed |= is_taken || survivor;
        if (is_taken)
            continue;
        work->given[seed.value->id] = orphan;
        if (survivor)
            land_on(work, survivor, seed);
        for (const dg_use *use = seed.value->uses; use && !survivor; use = use->next) {
            if (use->node)
                carry_through(planner, use, seed, &stack);
        }
    }
    free(stack.at);
    return has_landed;
}

/* Seeds of one priority are planted together, so their order among themselves does not matter. */
static int compare_priorities(const void *a, const void *b)
{
    const dg_seed *first = a, *second = b;
    return (first->priority > second->priority) - (first->priority < second->priority);
}

static dg_status apply_all(annotator *work, const dg_sharding_request *request, dg_error *err)
{
    dg_planner *planner = work->planner;

    for (size_t i = 0; i < request->globs.count; i++) {
        const dg_shard_glob *glob = &request->globs.at[i];
        const char *origin = dg_planner_text(planner, "'%s=%s'", glob->glob, glob->mapping);
        if (apply_glob(work, glob, (dg_seed){.priority = i, .origin = origin}, err) != DG_OK)
            return dg_fail_within(err, "annotation %s", origin);
    }
    apply_device_specs(work, request->globs.count);

    for (size_t i = 0; i < work->orphans.count; i++) {
        const dg_seed *orphan = &work->orphans.at[i];
        if (!carry(work, orphan))
            dg_planner_note(planner, DG_NOTE_IGNORED, orphan->value->name,
                            "%s: a pass removed the tensor, and no later one can take its cut",
                            orphan->origin);
    }
    if (planner->seeds.count > 1)
        qsort(planner->seeds.at, planner->seeds.count, sizeof(dg_seed), compare_priorities);
    return planner->out_of_memory ? dg_out_of_memory(err) : DG_OK;
}

dg_status dg_find_seeds(dg_planner *planner, const dg_graph *original,
                        const dg_sharding_request *request, dg_error *err)
{
    annotator work = {
        .planner = planner,
        .originals = dg_list_values(planner, original),
        .n_originals = original->n_values,
        .given = dg_planner_alloc(planner, (size_t)original->n_values, sizeof(dg_seed *)),
    };

    index_names(&work, original, &work.originals_by_name);
    index_names(&work, planner->plan->graph, &work.survivors_by_name);
    dg_status status =
        planner->out_of_memory ? dg_out_of_memory(err) : apply_all(&work, request, err);
    dg_map_free(&work.originals_by_name);
    dg_map_free(&work.survivors_by_name);
    free(work.orphans.at);
    return status;
}
