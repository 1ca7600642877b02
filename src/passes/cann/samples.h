/* The JSON of a rule's sample, for operators whose operands no guess would hit. Dtypes in
 * attributes are CANN's numbers. */
#ifndef DG_PASSES_CANN_SAMPLES_H
#define DG_PASSES_CANN_SAMPLES_H

// clang-format off
#define DG_SHAPED(name, ...) "\"" name "\":{\"shape\":[" #__VA_ARGS__ "]},"
#define DG_TYPED(name, dtype, ...) \
    "\"" name "\":{\"dtypes\":[\"" dtype "\"],\"shape\":[" #__VA_ARGS__ "]},"
#define DG_SET(name, value) "\"" name "\":{\"values\":[" #value "]},"
/* Each part ends with a comma, so what holds of any root closes the object. */
#define DG_SAMPLE(parts) "{" parts "\"y\":{\"read\":true}}"
// clang-format on

#endif
