/* The functions behind the table's slots. Each has its slot's name. */
#ifndef DOUGONG_ORT_SERVED_H
#define DOUGONG_ORT_SERVED_H

#include "interface/onnxruntime_c_api.h"

#define SERVED(type, name, ...) type name(__VA_ARGS__);
#define UNSERVED(name, answer)
#include "interface/slots.h"

#endif
