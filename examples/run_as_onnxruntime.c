/* run_model.c, written for ONNX Runtime's C API. Nothing in it is particular to Dougong.
 *
 *     cc run_as_onnxruntime.c -I ONNXRUNTIME/include -L PREFIX/lib/dougong-ort -lonnxruntime
 *     LD_LIBRARY_PATH=PREFIX/lib/dougong-ort ./a.out sorter.onnx
 */
#include <inttypes.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { N_DIGITS = 8 };

static const OrtApi *ort;

static void check(OrtStatus *status)
{
    if (!status)
        return;
    fprintf(stderr, "error %d: %s\n", ort->GetErrorCode(status), ort->GetErrorMessage(status));
    exit(1);
}

static void sort_digits(OrtSession *session)
{
    int64_t digits[N_DIGITS] = {3, 1, 4, 1, 5, 9, 2, 6}, dims[] = {1, N_DIGITS}, *sorted;
    const char *input_name = "digits", *output_name = "sorted";
    OrtMemoryInfo *cpu;
    OrtValue *input, *output = NULL; /* the run creates it */

    check(ort->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu));
    check(ort->CreateTensorWithDataAsOrtValue(cpu, digits, sizeof digits, dims, 2,
                                              ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64, &input));
    check(ort->Run(session, NULL, &input_name, (const OrtValue **)&input, 1, &output_name, 1,
                   &output));
    check(ort->GetTensorMutableData(output, (void **)&sorted));
    for (int i = 0; i < N_DIGITS; i++)
        printf("%s%" PRId64, i ? " " : "", sorted[i]);
    printf("\n");

    ort->ReleaseValue(output);
    ort->ReleaseValue(input);
    ort->ReleaseMemoryInfo(cpu);
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s sorter.onnx\n", argv[0]);
        return 2;
    }

    OrtEnv *env;
    OrtSession *session;
    ort = OrtGetApiBase()->GetApi(ORT_API_VERSION);
    check(ort->CreateEnv(ORT_LOGGING_LEVEL_WARNING, "example", &env));
    check(ort->CreateSession(env, argv[1], NULL, &session));
    sort_digits(session);
    ort->ReleaseSession(session);
    ort->ReleaseEnv(env);
    return 0;
}
