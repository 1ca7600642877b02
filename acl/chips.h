/* What each chip takes for each API, as tools/aclnn_table compiles it from table/chips.rules. */
#ifndef ACL_CHIPS_H
#define ACL_CHIPS_H

#include "dougong/operator.h"

/* In the generator's order. */
enum chip { CHIP_310B, CHIP_310P, CHIP_910, CHIP_910B, CHIP_910_93, CHIP_950, N_CHIPS };

struct tensor_rule {
    uint16_t label, name; /* as in a parameter of interpreter/table.h */
    uint8_t least_rank, most_rank;
    uint16_t dtypes[N_CHIPS]; /* each indexes table_dtype_sets */
    uint32_t formats;         /* a bit for each */
};

struct api_rules {
    const char *api;
    uint8_t lacking, unknown; /* a bit for each chip */
    uint8_t n_tensors;
    uint16_t first_tensor;
};

extern const uint64_t table_dtype_sets[];
extern const struct tensor_rule table_tensor_rules[];
extern const struct api_rules table_api_rules[]; /* sorted by name */
extern const size_t table_n_apis;
extern _Atomic bool table_has_warned[];

struct plan;

/* Fails if the plan's chip lacks its API, and warns once if that is not known. */
void find_chip_rules(struct plan *plan);
/* `dtypes` has a bit for each that the chip takes. */
void require_dtype_on_chip(struct plan *plan, const char *name, dg_dtype dtype, uint64_t dtypes);
void check_on_chip(struct plan *plan, const char *name, const dg_descriptor *tensor);

#endif
