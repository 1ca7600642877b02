#include "chips.h"

#include "interpreter/table.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* N_CHIPS for one of another family. A later name starts with an earlier one. */
static enum chip family_of(const char *chip)
{
    static const char *const families[] = {"Ascend310B", "Ascend310P",   "Ascend910",
                                           "Ascend910B", "Ascend910_93", "Ascend950"};

    for (int family = N_CHIPS - 1; family >= 0; family--) {
        if (strncmp(chip, families[family], strlen(families[family])) == 0)
            return (enum chip)family;
    }
    return N_CHIPS;
}

static int compare_names(const void *name, const void *rules)
{
    return strcmp(name, ((const struct api_rules *)rules)->api);
}

/* NULL unless `phase` names the first phase of an API in the table. */
static const struct api_rules *rules_of(const char *phase)
{
    const char *suffix = strstr(phase, "GetWorkspaceSize");
    char api[64];

    snprintf(api, sizeof api, "%.*s", suffix ? (int)(suffix - phase) : 0, phase);
    return bsearch(api, table_api_rules, table_n_apis, sizeof *table_api_rules, compare_names);
}

static bool is_known(const struct plan *plan)
{
    return plan->rules && !(plan->rules->unknown >> plan->chip & 1);
}

void find_chip_rules(struct plan *plan)
{
    const char *chip = dg_options_chip(plan->options);
    const struct api_rules *rules = rules_of(plan->function);

    plan->chip = family_of(chip);
    if (!rules)
        return;
    plan->rules = plan->chip < N_CHIPS ? rules : NULL;
    if (rules->lacking >> plan->chip & 1)
        plan_fail(plan, ACLNN_ERR_RUNTIME_ERROR, "%s does not have %s", chip, rules->api);
    else if (!is_known(plan) && !atomic_exchange(&table_has_warned[rules - table_api_rules], true))
        log_warning("it is unknown whether %s has %s, and which tensors it takes", chip,
                    rules->api);
}

static const char *name_of_dtype_bit(int bit)
{
    return dg_dtype_name((dg_dtype)bit);
}

static const char *name_of_format_bit(int bit)
{
    return dg_format_name((dg_format)bit);
}

static void require_member(struct plan *plan, const char *name, int found, uint64_t set,
                           const char *(*name_of)(int bit))
{
    if (found < 0 || set >> found & 1)
        return;

    char list[512] = "";
    for (size_t used = 0; set && used < sizeof list; set &= set - 1) {
        const char *member = name_of(__builtin_ctzll(set));
        if (strcmp(member, "undefined") != 0)
            used +=
                (size_t)snprintf(list + used, sizeof list - used, "%s%s", used ? ", " : "", member);
    }
    plan_fail(plan, ACLNN_ERR_PARAM_INVALID, "%s is %s, but %s takes %s%s", name, name_of(found),
              dg_options_chip(plan->options), *list ? "only " : "none", list);
}

void require_dtype_on_chip(struct plan *plan, const char *name, dg_dtype dtype, uint64_t dtypes)
{
    require_member(plan, name, dtype ? (int)dtype : -1, dtypes, name_of_dtype_bit);
}

void check_on_chip(struct plan *plan, const char *name, const dg_descriptor *tensor)
{
    for (int i = 0; plan->rules && i < plan->rules->n_tensors; i++) {
        const struct tensor_rule *rule = &table_tensor_rules[plan->rules->first_tensor + i];
        const char *label = table_texts[rule->label];
        if (strcmp(name, label) != 0 && strcmp(name, table_texts[rule->name]) != 0)
            continue;

        require_dtype_on_chip(plan, label, tensor->dtype,
                              table_dtype_sets[rule->dtypes[plan->chip]]);
        if (!is_known(plan)) /* so those were only the dtypes that the chip lacks everywhere */
            return;
        require_member(plan, label, tensor->format, rule->formats, name_of_format_bit);
        /* The view of a tiled tensor may be its storage, and an empty one stands for none. */
        if (!dg_format_is_tiled(tensor->format) && !is_empty(tensor))
            plan_require(plan, rule->least_rank <= tensor->rank && tensor->rank <= rule->most_rank,
                         "%s has rank %d, but %s takes only %d to %d", label, tensor->rank,
                         dg_options_chip(plan->options), rule->least_rank, rule->most_rank);
        return;
    }
}
