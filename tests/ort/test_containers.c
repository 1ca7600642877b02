/* Sequences and optionals. */
#include "harness.h"

/* longer = pieces, and then all their rows as one more; same = maybe. */
#define CONTAINERS "tests/fixtures/containers.onnx"

static float rows[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};

/* Releases the info. */
static void assert_floats(OrtTypeInfo *info)
{
    const OrtTensorTypeAndShapeInfo *tensor;
    ONNXTensorElementDataType type;

    OK(CastTypeInfoToTensorInfo(info, &tensor));
    OK(GetTensorElementType(tensor, &type));
    assert_int_equal(type, FLOAT);
    ort->ReleaseTypeInfo(info);
}

/* Likewise. */
static void assert_sequence_of_floats(OrtTypeInfo *info)
{
    const OrtTensorTypeAndShapeInfo *tensor;
    const OrtSequenceTypeInfo *sequence;
    OrtTypeInfo *element;

    OK(CastTypeInfoToTensorInfo(info, &tensor));
    assert_null(tensor);
    OK(CastTypeInfoToSequenceTypeInfo(info, &sequence));
    OK(GetSequenceElementType(sequence, &element));
    assert_floats(element);
    ort->ReleaseTypeInfo(info);
}

TEST(their_types_are_described)
{
    OrtSession *session;
    OrtTypeInfo *info, *content;
    const OrtOptionalTypeInfo *optional;
    ONNXType kind;

    OK(CreateSession(env, CONTAINERS, NULL, &session));
    OK(SessionGetOutputTypeInfo(session, 0, &info));
    assert_sequence_of_floats(info);
    OK(SessionGetInputTypeInfo(session, 1, &info));
    OK(GetOnnxTypeFromTypeInfo(info, &kind));
    assert_int_equal(kind, ONNX_TYPE_OPTIONAL);
    OK(CastTypeInfoToOptionalTypeInfo(info, &optional));
    OK(GetOptionalContainedTypeInfo(optional, &content));
    assert_floats(content);
    ort->ReleaseTypeInfo(info);
    ort->ReleaseSession(session);
}

/* With one input the optional has no value. */
static void run_model(size_t n_inputs, OrtValue **outputs)
{
    OrtSession *session;
    OrtValue *pieces[] = {wrap_matrix(rows, 1, 3), wrap_matrix(rows + 3, 2, 3)}, *sequence;

    OK(CreateSession(env, CONTAINERS, NULL, &session));
    OK(CreateValue((const OrtValue **)pieces, 2, ONNX_TYPE_SEQUENCE, &sequence));
    OK(Run(session, NULL, (const char *[]){"pieces", "maybe"},
           (const OrtValue *[]){sequence, pieces[1]}, n_inputs, (const char *[]){"longer", "same"},
           2, outputs));
    assert_true(outputs[0] && outputs[1]);
    ort->ReleaseValue(sequence);
    ort->ReleaseValue(pieces[0]);
    ort->ReleaseValue(pieces[1]);
    ort->ReleaseSession(session);
}

TEST(a_sequence_goes_in_and_comes_out)
{
    OrtValue *outputs[2] = {0}, *last;
    OrtTypeInfo *info;
    size_t count;
    void *data;
    int has_value;

    run_model(1, outputs);
    OK(GetTypeInfo(outputs[0], &info));
    assert_sequence_of_floats(info);
    OK(GetValueCount(outputs[0], &count));
    assert_int_equal(count, 3);
    OK(GetValue(outputs[0], 2, allocator, &last));
    assert_rows(last, rows, 3);
    FAILS(ORT_FAIL, GetValueCount(last, &count));
    ort->ReleaseValue(last);

    OrtStatus *status = ort->GetTensorMutableData(outputs[0], &data);
    assert_non_null(status);
    ort->ReleaseStatus(status);

    OK(HasValue(outputs[1], &has_value));
    assert_false(has_value);
    ort->ReleaseValue(outputs[0]);
    ort->ReleaseValue(outputs[1]);
}

TEST(an_optional_with_a_value_is_a_tensor)
{
    OrtValue *outputs[2] = {0};

    run_model(2, outputs);
    assert_rows(outputs[1], rows + 3, 2);
    ort->ReleaseValue(outputs[0]);
    ort->ReleaseValue(outputs[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(their_types_are_described),
        cmocka_unit_test(a_sequence_goes_in_and_comes_out),
        cmocka_unit_test(an_optional_with_a_value_is_a_tensor),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
