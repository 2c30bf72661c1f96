// The .safetensors format: a length, a JSON header, and the tensors' bytes.
#pragma once

#include <string_view>
#include <utility>

#include "common/files/file.h"
#include "common/files/tensor_file.h"

namespace calibrant {

inline constexpr std::pair<std::string_view, DType> kSafetensorsTypes[] = {
    {"F32", DType::kFloat32}, {"F16", DType::kFloat16}, {"BF16", DType::kBFloat16},
    {"F64", DType::kFloat64}, {"I8", DType::kInt8},     {"U8", DType::kUint8},
    {"I16", DType::kInt16},   {"U16", DType::kUint16},  {"I32", DType::kInt32},
    {"U32", DType::kUint32},  {"I64", DType::kInt64},   {"U64", DType::kUint64},
    {"BOOL", DType::kBool}};

// The tensors come in the order of their data. FP8 ones come as bfloat16, which holds them exactly.
absl::StatusOr<TensorFile> ReadSafetensors(const Bytes& bytes);

}  // namespace calibrant
