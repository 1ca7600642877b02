/* A pass, as data. The matcher, `explain` and the guides all read these same definitions. */
#ifndef DG_REWRITE_PASS_H
#define DG_REWRITE_PASS_H

#include "graph/edit.h"
#include "rewrite/settings.h"

enum { DG_MAX_GUARDS = 12 };

typedef struct dg_match dg_match;
typedef struct dg_pass_run dg_pass_run;

/* Guards only read. One that refuses says why, with the numbers, by returning dg_refuse(...).
 * One without a name is a silent filter: if it refuses, the node was no candidate. The guide gives
 * its `requires` with the rule. */
typedef struct dg_guard {
    const char *name;
    bool (*holds)(dg_match *match);
    const char *requires; /* a sentence for the guide */
    /* For a silent filter that comes first and looks at the root alone. It is asked before the rest
     * is matched, so the rule reports no near miss at a node that it is not for. */
    bool of_root;
} dg_guard;

/* The texts are in the notation of pattern.h. The result reads the pattern's names and variables.
 * It replaces the root, and any other value of the pattern whose name it defines and does not read.
 */
typedef struct dg_rule {
    const char *name;
    const char *pattern;
    const char *result;
    const dg_guard *guards[DG_MAX_GUARDS];
    /* Only for what the notation cannot say; `result` is then a caption for the guide. The cursor
     * is at the root. Either way the driver prunes the matched nodes that are left dead, then tries
     * the rules again on the nodes that were made or changed. It takes the rewrite back if the
     * target refuses or doubts a new node. */
    void (*rewrite)(dg_edit *edit, const dg_match *match);
    /* The name whose node tells a near miss from an ordinary graph: once that has matched, a
     * failure to match the rest is reported. NULL for never. */
    const char *near_miss;
    int near_miss_nodes; /* or else: once this many nodes have */
    /* Optional: the name whose node the result's last call stands for in messages, if not the root.
     */
    const char *named_after;
    /* Optional: what half of a check's graphs should be like, as the JSON of a target's `needs`.
     * An input under `...` has its port's name. "name.part" is an attribute, or an input's mark. */
    const char *sample;
    /* For the picture: what to write under a name, such as its shape, as in "w: [K, N]; y: ...;".
     * A name that `notes_after` lacks keeps its note. Either may be NULL. */
    const char *notes, *notes_after;
} dg_rule;

typedef struct dg_pass {
    const char *name;
    const char *summary;    /* one line */
    const char *cann_stage; /* for a pass that CANN has too: what it calls the stage */
    /* Paragraphs of plain text for the guide. Each may be NULL. */
    const char *details; /* what the summary has no room for */
    const char *changed; /* what is different afterwards, beyond what the rules show */
    const char *kept;
    const char *never; /* the look-alikes that are left alone */

    /* Set for a lossy pass: one that changes results, and so runs only if this says that the user
     * or the graph asks for it. Verification judges a model without it, and reports its error
     * apart. */
    bool (*loss_is_wanted)(const dg_settings *settings, const dg_graph *graph);
    bool is_an_option; /* then the user is warned if it comes to nothing */

    /* Optional. A graph without this operator is passed over, and nothing is reported. */
    const dg_op_def *only_with;
    /* Checked once, on a match without nodes. If one refuses, the pass does nothing. */
    const dg_guard *preconditions[DG_MAX_GUARDS];

    const dg_rule *rules; /* tried in order at each node; the first whose guards hold is applied */
    size_t n_rules;
    const dg_op_def *const *own_ops; /* a pass file's, up to a NULL; NULL if it is built in */

    /* Instead of rules, for a pass that is not a pattern. */
    void (*run)(dg_pass_run *run);
} dg_pass;

/* ---- For guards and rewrites ---- */

/* What a name of the pattern matched; NULL if the alternative that matched does not use it. */
dg_value *dg_bound(const dg_match *match, const char *name);
/* The node that the name's statement matched; NULL if it matched none, as `a = b` does. */
dg_node *dg_bound_node(const dg_match *match, const char *name);
/* What `$name` matched; NULL if nothing did, or the node lacks an attribute without a default. */
const dg_attr *dg_bound_variable(const dg_match *match, const char *name);
dg_node *dg_match_root(const dg_match *match);
/* The matched nodes, root first; NULL past the last. */
dg_node *dg_match_node(const dg_match *match, int index);
const dg_rule *dg_match_rule(const dg_match *match);
const dg_settings *dg_match_settings(const dg_match *match);
dg_symbols *dg_match_symbols(const dg_match *match);
/* For a rewrite that computes a constant. */
const dg_machine *dg_match_machine(const dg_match *match);

/* Records the reason and returns false. */
bool dg_refuse(dg_match *match, const char *format, ...) DG_PRINTF(2, 3);

/* Nothing outside the match reads an output of a matched node, but the root's, and those that a
 * `result` that runs replaces. */
extern const dg_guard dg_guard_private;
extern const dg_guard dg_guard_no_control_edges;
/* For a rule whose `result` replaces an intermediate. */
extern const dg_guard dg_guard_no_cycle;
/* For one whose root may have several outputs. */
extern const dg_guard dg_guard_all_outputs;
/* A precondition: the target follows the rule that has the pass's name in target/rules.json. */
extern const dg_guard dg_guard_target;

/* Refuses, naming the other readers, unless only matched nodes read `value`. */
bool dg_require_private(dg_match *match, const dg_value *value);
/* Who reads the value, apart from the matched nodes: node "a" (Add) and the graph's output "y" */
dg_text dg_other_readers_text(const dg_match *match, const dg_value *value);

/* ---- For a pass with a `run` function ---- */

struct dg_pass_run {
    const dg_pass *pass;
    dg_edit *edit; /* the pass's transaction; its `graph` is the one to work on */
    const dg_settings *settings;
    const dg_machine *machine;
    struct dg_report *report;
    int64_t *rewrites_left;
};

/* Call before each rewrite. It records the decision and puts the cursor at the node. False means
 * that the pass must stop: the transaction has failed, or no more rewrites are allowed. */
bool dg_pass_begin_rewrite(dg_pass_run *run, dg_node *node, const char *rule);
void dg_pass_refuse(dg_pass_run *run, const dg_node *node, const char *guard, const char *format,
                    ...) DG_PRINTF(4, 5);

#endif
