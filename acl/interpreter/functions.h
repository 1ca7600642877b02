/* The functions and operators of a row's expressions. The generator reads this list: a row calls
 * builtin_x as x, with as many arguments as the comment names. */
#ifndef ACL_INTERPRETER_FUNCTIONS_H
#define ACL_INTERPRETER_FUNCTIONS_H

#include "interpreter/table.h"

/* Python's operators. Integers wrap, and nothing equals only nothing. */
function builtin_add;      /* a, b */
function builtin_sub;      /* a, b */
function builtin_mult;     /* a, b */
function builtin_div;      /* a, b */
function builtin_floordiv; /* a, b */
function builtin_pow;      /* a, b */
function builtin_eq;       /* a, b */
function builtin_lt;       /* a, b */
function builtin_lte;      /* a, b */
function builtin_in;       /* item, list */
function builtin_item;     /* list, index */
function builtin_slice;    /* list, start, stop */

function builtin_len;    /* list */
function builtin_range;  /* start, stop, step */
function builtin_sum;    /* list */
function builtin_prod;   /* list */
function builtin_sorted; /* list */
function builtin_int;    /* number */

function builtin_shape;     /* tensor */
function builtin_dtype;     /* tensor */
function builtin_format;    /* tensor */
function builtin_is_turned; /* tensor */
function builtin_unpack;    /* tensor, dtype */
function builtin_turn;      /* tensor */
function builtin_as_dtype;  /* number */
function builtin_from_code; /* number */
function builtin_category;  /* dtype */
function builtin_wrap;      /* axes, rank */
function builtin_broadcast; /* shape, shape */
function builtin_is_chip;   /* name */
function builtin_follows;   /* rule */

function builtin_write_rows; /* tensor, rows, places */
function builtin_shrink;     /* tensor, elements, sizes */

#endif
