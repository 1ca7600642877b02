/* The parser that reads the table of flags, and the help that it prints. */
#include "flags.h"

#include "flag_table.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool has(flag_set set, flag_id id)
{
    return set >> id & 1;
}

static bool accepts(const command *cmd, flag_id id)
{
    return has(cmd->accepted | FLAG(HELP), id);
}

static const char *first_name(flag_set set)
{
    return flags[__builtin_ctzll(set)].name;
}

/* ---- Parsing ---- */

/* What getopt_long returns for a flag. */
static int flag_code(flag_id id)
{
    return flags[id].letter ? flags[id].letter : UCHAR_MAX + 1 + (int)id;
}

/* N_FLAGS if there is none. */
static flag_id flag_with_code(int code)
{
    flag_id id = 0;
    while (id < N_FLAGS && flag_code(id) != code)
        id++;
    return id;
}

typedef struct getopt_tables {
    char letters[2 + 2 * N_FLAGS];
    struct option names[N_FLAGS + 1];
} getopt_tables;

static getopt_tables make_getopt_tables(void)
{
    getopt_tables tables = {":"}; /* the colon makes getopt leave the messages to us */
    char *letter = tables.letters + 1;

    for (flag_id id = 0; id < N_FLAGS; id++) {
        int has_value = flags[id].value_name ? required_argument : no_argument;
        tables.names[id] = (struct option){flags[id].name, has_value, NULL, flag_code(id)};
        if (flags[id].letter)
            *letter++ = flags[id].letter;
        if (flags[id].letter && flags[id].value_name)
            *letter++ = ':';
    }
    return tables;
}

/* Explains a flag that getopt_long rejected; `word` is the last one that it finished. */
static bool reject_flag(const command *cmd, char *word)
{
    flag_id known = flag_with_code(optopt);
    if (known != N_FLAGS)
        return fail("--%s %s", flags[known].name,
                    flags[known].value_name ? "needs a value" : "takes no value");
    if (optopt)
        return fail("unknown flag \"-%c\"", optopt);

    const char *names[N_FLAGS];
    size_t n_names = 0;
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (accepts(cmd, id))
            names[n_names++] = flags[id].name;
    }
    const char *typed = strsep(&word, "=");
    return fail("unknown flag \"%s\"; did you mean \"--%s\"?", typed,
                dg_nearest_name(typed + strlen("--"), names, n_names));
}

static bool parse_flags(request *parsed, const command *cmd, int argc, char **argv)
{
    getopt_tables tables = make_getopt_tables();
    int code;

    while ((code = getopt_long(argc, argv, tables.letters, tables.names, NULL)) != -1) {
        flag_id id = flag_with_code(code);
        if (id == N_FLAGS)
            return reject_flag(cmd, argv[optind - 1]);
        if (!accepts(cmd, id))
            return fail("%s does not take --%s", cmd->name, flags[id].name);
        if ((flags[id].take && !flags[id].take(parsed, optarg)) ||
            (flags[id].key && !set_key(parsed, flags[id].key, optarg)))
            return false;
        parsed->given |= (flag_set)1 << id;
    }
    return true;
}

flag_set peek_at_flags(int argc, char **argv)
{
    getopt_tables tables = make_getopt_tables();
    char in_order[1 + sizeof tables.letters]; /* the minus leaves the words where they are */
    flag_set given = 0;
    int code;

    snprintf(in_order, sizeof in_order, "-%s", tables.letters);
    while ((code = getopt_long(argc, argv, in_order, tables.names, NULL)) != -1)
        given |= (flag_set)1 << flag_with_code(code);
    optind = 0; /* getopt starts afresh */
    return given;
}

static bool check_operands(const command *cmd, int count, char **operands)
{
    int most = cmd->operand ? 1 + (strchr(cmd->operand, ' ') != NULL) : 0;

    if (cmd->operand && count < most && cmd->operand[0] != '[')
        return fail("%s needs %s%s", cmd->name, most == 1 ? "a " : "", cmd->operand);
    if (count > most)
        return fail("unexpected argument \"%s\" after \"%s\"", operands[most],
                    most > 0 ? operands[most - 1] : cmd->name);
    return true;
}

static bool check_flags(const command *cmd, flag_set given)
{
    flag_set missing = cmd->required & ~given;
    flag_set rivals = cmd->exclusive & given;
    flag_set later_rivals = rivals & (rivals - 1);

    if (missing)
        return fail("%s needs --%s", cmd->name, first_name(missing));
    if (!rivals && cmd->needs_one_exclusive)
        return fail("%s needs --%s or --%s", cmd->name, first_name(cmd->exclusive),
                    first_name(cmd->exclusive & (cmd->exclusive - 1)));
    if (later_rivals)
        return fail("--%s and --%s cannot be combined", first_name(rivals),
                    first_name(later_rivals));
    return true;
}

static bool for_each_pass(request *parsed, char *list,
                          dg_status (*apply)(dg_options *, const char *, dg_error *))
{
    dg_error err;

    while (list) {
        if (!succeeded(apply(parsed->options, strsep(&list, ","), &err), &err))
            return false;
    }
    return true;
}

static bool apply_pass_flags(request *parsed)
{
    const pass_flag *end = parsed->pass_flags + parsed->n_pass_flags;

    for (const pass_flag *flag = parsed->pass_flags; flag < end; flag++) {
        if (flag->id == FLAG_PASS_FILE && !set_key(parsed, "pass_file", flag->value))
            return false;
    }
    for (const pass_flag *flag = parsed->pass_flags; flag < end; flag++) {
        if (flag->id != FLAG_PASS_FILE &&
            !for_each_pass(parsed, flag->value,
                           flag->id == FLAG_PASSES ? dg_options_select_pass
                                                   : dg_options_disable_pass))
            return false;
    }
    return true;
}

bool request_parse(request *parsed, const command *cmd, int argc, char **argv)
{
    *parsed = (request){
        .options = dg_options_create(),
        .inputs = calloc((size_t)argc, sizeof *parsed->inputs),
        .pass_flags = calloc((size_t)argc, sizeof *parsed->pass_flags),
        .sequences = 1,
    };
    if (!allocated(parsed->options) || !allocated(parsed->inputs) ||
        !allocated(parsed->pass_flags) || !parse_flags(parsed, cmd, argc, argv))
        return false;
    parsed->operand = argv[optind];
    parsed->second_operand = parsed->operand ? argv[optind + 1] : NULL;
    if (has(parsed->given, FLAG_HELP))
        return true;
    if (parsed->operand && has(parsed->given, FLAG_CHECK))
        add_pass_file(parsed, argv[optind]);
    /* Without a file to read, the name of a pass can be judged now. */
    return check_operands(cmd, argc - optind, argv + optind) && check_flags(cmd, parsed->given) &&
           (has(parsed->given, FLAG_PASS_FILE) || apply_pass_flags(parsed));
}

bool request_load(request *parsed)
{
    dg_error err;

    dg_options_set_progress(parsed->options, show_progress, NULL);
    dg_options_set_auto_sharding(parsed->options, has(parsed->given, FLAG_AUTO));
    dg_options_set_strict_sharding(parsed->options, has(parsed->given, FLAG_STRICT));
    if (parsed->mesh && !succeeded(dg_options_set_mesh(parsed->options, parsed->mesh, &err), &err))
        return false;
    if (parsed->target &&
        !succeeded(dg_options_set_target(parsed->options, parsed->target, &err), &err))
        return false;
    if (has(parsed->given, FLAG_PASS_FILE) && !apply_pass_flags(parsed))
        return false;
    return !parsed->switch_file || set_key(parsed, "fusion_switch_file", parsed->switch_file);
}

void request_free(request *parsed)
{
    dg_options_free(parsed->options);
    free(parsed->inputs);
    free(parsed->pass_flags);
}

/* ---- Help ---- */

static void print_flag_help(const struct flag *flag)
{
    enum { HELP_COLUMN = 33 };
    int column = flag->letter ? printf("  -%c, ", flag->letter) : printf("      ");

    column += printf("--%s %s", flag->name, flag->value_name ? flag->value_name : "");
    if (column >= HELP_COLUMN) {
        printf("\n");
        column = 0;
    }
    printf("%*s%s\n", HELP_COLUMN - column, "", flag->help);
}

void print_command_help(const command *cmd)
{
    printf("Usage: dougong %s", cmd->name);
    if (cmd->operand)
        printf(" %s", cmd->operand);
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (has(cmd->required, id))
            printf(" --%s %s", flags[id].name, flags[id].value_name);
    }
    printf("%s\n\n%s.\n%s\n\nFlags:\n", cmd->accepted ? " [FLAG]..." : "", cmd->summary,
           cmd->details);
    for (flag_id id = 0; id < N_FLAGS; id++) {
        if (accepts(cmd, id))
            print_flag_help(&flags[id]);
    }
    printf("\nExamples:\n");
    for (size_t i = 0; i < COUNT(cmd->examples) && cmd->examples[i]; i++)
        printf("  dougong %s %s\n", cmd->name, cmd->examples[i]);
}
