// Element types.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "kernels/base/enum_names.h"
#include "kernels/scalar/convert.h"

namespace calibrant {

// The numbers are those of the wire's DataType.
enum class DType {
  kFloat32 = 1,
  kFloat16,
  kBFloat16,
  kFloat64,
  kInt8,
  kUint8,
  kInt16,
  kUint16,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kBool,
};

constexpr bool IsFloat(DType dtype) { return dtype <= DType::kFloat64; }

// Calls `visit` with a zero of the C++ type of `dtype`, which must be a
// floating-point type.
template <typename Visitor>
constexpr decltype(auto) VisitFloatType(DType dtype, Visitor&& visit) {
  if (dtype == DType::kFloat16) return visit(Float16{});
  if (dtype == DType::kBFloat16) return visit(BFloat16{});
  if (dtype == DType::kFloat64) return visit(double{});
  return visit(float{});
}

// Calls `visit` with a zero of the C++ type of `dtype`. Bool is read as uint8.
template <typename Visitor>
constexpr decltype(auto) VisitType(DType dtype, Visitor&& visit) {
  // NOLINTBEGIN(bugprone-branch-clone): the branches differ in type.
  switch (dtype) {
    case DType::kInt8: return visit(int8_t{});
    case DType::kBool:
    case DType::kUint8: return visit(uint8_t{});
    case DType::kInt16: return visit(int16_t{});
    case DType::kUint16: return visit(uint16_t{});
    case DType::kInt32: return visit(int32_t{});
    case DType::kUint32: return visit(uint32_t{});
    case DType::kInt64: return visit(int64_t{});
    case DType::kUint64: return visit(uint64_t{});
    default: return VisitFloatType(dtype, visit);
  }
  // NOLINTEND(bugprone-branch-clone)
}

// Bytes in one element.
constexpr int64_t SizeOf(DType dtype) {
  return VisitType(dtype, [](auto zero) { return int64_t{sizeof(zero)}; });
}

// NumPy's names for the types.
template <>
struct EnumNames<DType> {
  static constexpr std::pair<DType, std::string_view> kAll[] = {
      {DType::kFloat32, "float32"}, {DType::kFloat16, "float16"}, {DType::kBFloat16, "bfloat16"},
      {DType::kFloat64, "float64"}, {DType::kInt8, "int8"},       {DType::kUint8, "uint8"},
      {DType::kInt16, "int16"},     {DType::kUint16, "uint16"},   {DType::kInt32, "int32"},
      {DType::kUint32, "uint32"},   {DType::kInt64, "int64"},     {DType::kUint64, "uint64"},
      {DType::kBool, "bool"}};
};

template <typename T>
constexpr DType DTypeOf() {
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else {
    auto dtype = DType::kFloat32;
    while (!VisitType(dtype, [](auto zero) { return std::is_same_v<decltype(zero), T>; })) {
      dtype = static_cast<DType>(static_cast<int>(dtype) + 1);
    }
    return dtype;
  }
}

// The DType of a C++ type. Any other type fails to compile.
template <typename T>
inline constexpr DType kDTypeOf = DTypeOf<std::remove_cv_t<T>>();

}  // namespace calibrant
