#include "npy.h"

#include "files.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char magic[] = "\x93NUMPY";

/* The magic is followed by two bytes of version, then the header's length. */
enum { VERSION_OFFSET = sizeof magic - 1, LENGTH_OFFSET = VERSION_OFFSET + 2 };

/* ---- Dtypes ---- */

/* A dtype is written under its first code. The last two are raw bytes, which are only read. */
static const struct {
    const char *code;
    dg_dtype dtype;
} codes[] = {
    {"b1", DG_BOOL},      {"i1", DG_INT8},        {"i2", DG_INT16},   {"i4", DG_INT32},
    {"i8", DG_INT64},     {"u1", DG_UINT8},       {"u2", DG_UINT16},  {"u4", DG_UINT32},
    {"u8", DG_UINT64},    {"f2", DG_FLOAT16},     {"f4", DG_FLOAT32}, {"f8", DG_FLOAT64},
    {"c8", DG_COMPLEX64}, {"c16", DG_COMPLEX128}, {"V1", DG_UINT8},   {"V2", DG_UINT16},
};

static dg_dtype dtype_of_code(const char *code)
{
    for (size_t i = 0; i < COUNT(codes); i++) {
        if (strcmp(codes[i].code, code) == 0)
            return codes[i].dtype;
    }
    return strcmp(code, "f1") == 0 ? DG_FLOAT8_E5M2 : DG_UNDEFINED;
}

static size_t item_size(dg_dtype dtype)
{
    return ((size_t)dg_dtype_bits(dtype) + 7) / 8;
}

static const char *code_of_dtype(dg_dtype dtype)
{
    for (size_t i = 0; i < COUNT(codes); i++) {
        if (codes[i].dtype == dtype)
            return codes[i].code;
    }
    return item_size(dtype) == 1 ? "V1" : "V2";
}

/* ---- The header: a Python dict with the keys descr, fortran_order and shape ---- */

typedef struct storage {
    bool is_big_endian;
    bool is_column_major;
    bool is_raw;
    bool is_ml_dtype; /* np.save gives those a byte order, and other raw bytes none */
} storage;

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t");
}

/* Where a key's value starts; an empty string if the key is absent. */
static const char *find_value(const char *header, const char *key)
{
    const char *found = strstr(header, key);
    const char *colon = found ? strchr(found, ':') : NULL;
    return colon ? skip_spaces(colon + 1) : "";
}

static bool parse_shape(const char *origin, const char *text, dg_array *array)
{
    if (*text != '(')
        return fail("%s: the header has no shape", origin);
    text = skip_spaces(text + 1);
    for (array->rank = 0; isdigit((unsigned char)*text); array->rank++) {
        if (array->rank == DG_MAX_RANK)
            return fail("%s: the rank is above the limit of %d", origin, DG_MAX_RANK);
        char *end;
        array->dims[array->rank] = strtoll(text, &end, 10);
        text = end + strspn(end, "L, "); /* Python 2 wrote 3L */
    }
    return *text == ')' || fail("%s: the header's shape is malformed", origin);
}

static bool parse_header(const char *origin, const char *header, dg_array *array, storage *stored)
{
    char byte_order;
    char code[16];

    if (sscanf(find_value(header, "descr"), "%*1['\"]%c%15[^'\"]", &byte_order, code) != 2 ||
        !strchr("<>|=", byte_order))
        return fail("%s: the header does not name a plain dtype", origin);
    array->dtype = dtype_of_code(code);
    if (array->dtype == DG_UNDEFINED)
        return fail("%s: dtype \"%c%s\" is not supported", origin, byte_order, code);

    char order = *find_value(header, "fortran_order");
    if (order != 'T' && order != 'F')
        return fail("%s: the header has no fortran_order", origin);
    *stored = (storage){.is_big_endian = byte_order == '>',
                        .is_column_major = order == 'T',
                        .is_raw = code[0] == 'V',
                        .is_ml_dtype = code[0] == 'V' && byte_order != '|'};
    return parse_shape(origin, find_value(header, "shape"), array);
}

/* Finds the header, which the data follows. */
static bool locate_header(const char *origin, const uint8_t *bytes, size_t size, size_t *start,
                          size_t *length)
{
    if (size < LENGTH_OFFSET + sizeof(uint32_t) || memcmp(bytes, magic, VERSION_OFFSET) != 0)
        return fail("%s is not a .npy file", origin);
    int version = bytes[VERSION_OFFSET];
    if (version < 1 || version > 3)
        return fail("%s: version %d of the .npy format is not supported", origin, version);

    size_t length_size = version == 1 ? sizeof(uint16_t) : sizeof(uint32_t);
    *start = LENGTH_OFFSET + length_size;
    *length = 0;
    for (size_t i = 0; i < length_size; i++)
        *length |= (size_t)bytes[LENGTH_OFFSET + i] << 8 * i;
    return *length <= size - *start || fail("%s: the file ends within its header", origin);
}

/* ---- Reading ---- */

static void copy_from_column_major(dg_array *array, const uint8_t *source)
{
    size_t item = item_size(array->dtype);
    int64_t count = dg_array_count(array);

    for (int64_t i = 0; i < count; i++) {
        /* Reverses the digits of the index, each in the base of its dim. */
        int64_t rest = i;
        int64_t position = 0;
        for (int axis = array->rank - 1; axis >= 0; axis--) {
            position = position * array->dims[axis] + rest % array->dims[axis];
            rest /= array->dims[axis];
        }
        memcpy((uint8_t *)array->data + (size_t)i * item, source + (size_t)position * item, item);
    }
}

static void swap_byte_order(dg_array *array)
{
    bool is_complex = code_of_dtype(array->dtype)[0] == 'c';
    size_t word = item_size(array->dtype) / (is_complex ? 2 : 1);
    uint8_t *end = (uint8_t *)array->data + dg_array_bytes(array);

    for (uint8_t *bytes = array->data; bytes < end; bytes += word) {
        for (size_t low = 0, high = word - 1; low < high; low++, high--) {
            uint8_t byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
    }
}

/* From a byte each to two in a byte. */
static bool pack_nibbles(const char *origin, dg_array *array)
{
    uint8_t *bytes = array->data;
    int64_t count = dg_array_count(array);

    for (int64_t i = 0; i < count; i++) {
        bool is_sign_extended = array->dtype == DG_INT4 && bytes[i] >= 0xF8;
        if (bytes[i] > 0x0F && !is_sign_extended)
            return fail("%s does not hold %s: it has the byte 0x%02x, which needs more than 4 bits",
                        origin, dg_dtype_name(array->dtype), bytes[i]);
        bytes[i / 2] = (uint8_t)(i % 2 ? bytes[i / 2] | bytes[i] << 4 : bytes[i] & 0x0F);
    }
    return true;
}

/* numpy takes any other byte than 0 for true, and kernels only 1. */
static void normalise_bools(dg_array *array)
{
    uint8_t *bytes = array->data;

    for (int64_t i = 0, count = dg_array_count(array); i < count; i++)
        bytes[i] = bytes[i] != 0;
}

static bool reinterpret(const char *origin, storage stored, dg_dtype expected, dg_array *array)
{
    if (expected == DG_UNDEFINED)
        return true;

    const char *code = code_of_dtype(expected);
    if (code[0] != 'V' || array->dtype != dtype_of_code(code))
        return !stored.is_raw || fail("%s holds raw %zu-byte elements, not %s", origin,
                                      item_size(array->dtype), dg_dtype_name(expected));
    if (stored.is_ml_dtype && expected == DG_FLOAT8_E5M2)
        return fail("%s holds another of ml_dtypes' types, not float8_e5m2", origin);
    array->dtype = expected;
    return dg_dtype_bits(expected) != 4 || pack_nibbles(origin, array);
}

/* In floating point, since nothing has checked the dims yet. */
static double claimed_bytes(const dg_array *array)
{
    double bytes = (double)item_size(array->dtype);

    for (int axis = 0; axis < array->rank; axis++)
        bytes *= (double)array->dims[axis];
    return bytes;
}

bool npy_decode(const char *origin, const uint8_t *bytes, size_t size, dg_dtype expected,
                dg_array *array)
{
    size_t start;
    size_t length;
    if (!locate_header(origin, bytes, size, &start, &length))
        return false;

    storage stored;
    char *header = strndup((const char *)bytes + start, length);
    bool is_parsed = allocated(header) && parse_header(origin, header, array, &stored);
    free(header);
    if (!is_parsed)
        return false;

    size_t available = size - start - length;
    if ((double)available < claimed_bytes(array))
        return fail("%s: the shape needs %.0f bytes of data, but the file has %zu", origin,
                    claimed_bytes(array), available);
    dg_error err;
    if (dg_array_allocate(array, &err))
        return fail("%s: %s", origin, err.message);

    if (stored.is_column_major)
        copy_from_column_major(array, bytes + start + length);
    else
        memcpy(array->data, bytes + start + length, dg_array_bytes(array));
    if (stored.is_big_endian)
        swap_byte_order(array);
    if (array->dtype == DG_BOOL)
        normalise_bools(array);
    return reinterpret(origin, stored, expected, array);
}

bool npy_read(const char *path, dg_dtype expected, dg_array *array)
{
    size_t size;
    uint8_t *bytes = read_file(path, &size);
    bool ok = bytes && npy_decode(path, bytes, size, expected, array);

    free(bytes);
    return ok;
}

/* ---- Writing ---- */

/* Enough for the longest shape, and a multiple of 64 as the format asks. */
enum { WRITTEN_HEADER_END = 384 };

static void write_header(const dg_array *array, uint8_t *bytes)
{
    enum { START = LENGTH_OFFSET + sizeof(uint16_t), LENGTH = WRITTEN_HEADER_END - START };
    const uint8_t version_and_length[] = {1, 0, LENGTH & 0xFF, LENGTH >> 8};
    char *header = (char *)bytes + START;
    const char *code = code_of_dtype(array->dtype);

    memcpy(bytes, magic, VERSION_OFFSET);
    memcpy(bytes + VERSION_OFFSET, version_and_length, sizeof version_and_length);
    int used = sprintf(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                       code[0] == 'V' ? '|' : '<', code);
    for (int axis = 0; axis < array->rank; axis++)
        used += sprintf(header + used, "%" PRId64 ",", array->dims[axis]);
    used += sprintf(header + used, ")}");
    memset(header + used, ' ', (size_t)(LENGTH - used));
    header[LENGTH - 1] = '\n';
}

bool npy_is_ours(const char *path)
{
    uint8_t ours[WRITTEN_HEADER_END], found[LENGTH_OFFSET + sizeof(uint16_t)];
    FILE *file = fopen(path, "rb");
    bool is_read = file && fread(found, sizeof found, 1, file) == 1;

    if (file)
        fclose(file);
    write_header(&(dg_array){.dtype = DG_BOOL}, ours);
    return is_read && memcmp(found, ours, sizeof found) == 0;
}

uint8_t *npy_encode(const dg_array *array, size_t *size)
{
    size_t count = (size_t)dg_array_count(array);
    const uint8_t *data = array->data;

    *size = WRITTEN_HEADER_END + count * item_size(array->dtype);
    uint8_t *bytes = malloc(*size);
    if (!allocated(bytes))
        return NULL;

    write_header(array, bytes);
    if (dg_dtype_bits(array->dtype) == 4) {
        for (size_t i = 0; i < count; i++)
            bytes[WRITTEN_HEADER_END + i] = data[i / 2] >> i % 2 * 4 & 0x0F;
    } else {
        memcpy(bytes + WRITTEN_HEADER_END, data, dg_array_bytes(array));
    }
    return bytes;
}

bool npy_write(const char *path, const dg_array *array)
{
    size_t size;
    dg_error err;
    uint8_t *bytes = npy_encode(array, &size);
    bool ok = bytes && succeeded(dg_write_file(path, bytes, size, &err), &err);

    free(bytes);
    return ok;
}
