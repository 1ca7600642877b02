/* dougong bench, for a language model's tokens a second. */
#ifndef DG_CLI_BENCH_TOKENS_H
#define DG_CLI_BENCH_TOKENS_H

#include "command.h"

bool bench_tokens(const request *parsed);

#endif
