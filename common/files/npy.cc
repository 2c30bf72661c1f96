#include "common/files/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant {
namespace {

constexpr int64_t kMaxDictionaryBytes = 1 << 20;

constexpr std::pair<std::string_view, DType> kTypeCodes[] = {
    {"f2", DType::kFloat16}, {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
    {"i1", DType::kInt8},    {"u1", DType::kUint8},   {"i2", DType::kInt16},
    {"u2", DType::kUint16},  {"i4", DType::kInt32},   {"u4", DType::kUint32},
    {"i8", DType::kInt64},   {"u8", DType::kUint64},  {"b1", DType::kBool}};

absl::Status Malformed(std::string_view key) {
  return InvalidArgument("its header has no valid '{}'", key);
}

// The header is a Python dict. Returns the text from the value of `key` on.
absl::StatusOr<std::string_view> ValueOf(std::string_view header, std::string_view key) {
  size_t at =
      std::min(header.find(fmt::format("'{}'", key)), header.find(fmt::format("\"{}\"", key)));
  if (at != std::string_view::npos) at = header.find_first_not_of(": \t", at + key.size() + 2);
  if (at == std::string_view::npos) return Malformed(key);
  return header.substr(at);
}

// The type, and whether it is big-endian.
absl::StatusOr<std::pair<DType, bool>> ParseDescr(std::string_view header) {
  ASSIGN_OR_RETURN(const std::string_view value, ValueOf(header, "descr"));
  if (value.starts_with('[')) return Unimplemented("it holds records; save one numeric field");
  const std::string_view descr = value.substr(1, value.find(value[0], 1) - 1);
  const std::string_view code =
      descr.substr(std::min(descr.find_first_not_of("<>|="), descr.size()));
  for (const auto& [known, dtype] : kTypeCodes) {
    if (code == known) return std::pair(dtype, descr.starts_with('>'));
  }
  if (code == "V2") {
    return Unimplemented(
        "its type is 2 untyped bytes; if that is bfloat16, save it as .safetensors or as float32");
  }
  if (code == "O") return Unimplemented("it holds pickled Python objects, not numbers");
  return Unimplemented("its type '{}' is not a real number of up to 8 bytes", Printable(descr, 40));
}

absl::StatusOr<Shape> ParseShape(std::string_view header) {
  ASSIGN_OR_RETURN(const std::string_view value, ValueOf(header, "shape"));
  const size_t end = value.find(')');
  if (!value.starts_with('(') || end == std::string_view::npos) return Malformed("shape");
  Shape shape;
  for (const absl::string_view size :
       absl::StrSplit(std::string(value.substr(1, end - 1)), ',', absl::SkipWhitespace())) {
    // Python 2 wrote long integers with an L.
    if (!absl::SimpleAtoi(absl::StripSuffix(size, "L"), &shape.emplace_back()))
      return Malformed("shape");
  }
  RETURN_IF_ERROR(CheckFileShape(shape));
  return shape;
}

// The header's text, and where the data begins.
absl::StatusOr<std::pair<std::string, int64_t>> ReadHeader(const Bytes& bytes) {
  ASSIGN_OR_RETURN(const std::string start, bytes.Peek(0, 12));
  if (!start.starts_with(kNpyMagic)) return Unimplemented("it is not a NumPy array");
  if (start.size() < 12) return DataLoss("it is cut short in its header");
  const int version = static_cast<uint8_t>(start[6]);
  if (version < 1 || version > 3)
    return InvalidArgument("its .npy version {} is not 1, 2 or 3", version);
  const int64_t length_bytes = version == 1 ? 2 : 4;
  int64_t length = 0;
  std::memcpy(&length, &start[8], length_bytes);
  const int64_t end = 8 + length_bytes + length;
  if (end > bytes.size) return DataLoss("it is cut short in its header");
  if (length > kMaxDictionaryBytes)
    return InvalidArgument("its header of {} bytes is too long", length);
  ASSIGN_OR_RETURN(std::string header, bytes.Peek(end - length, length));
  return std::pair(std::move(header), end);
}

Bytes Swapped(const Bytes& bytes, int64_t size) {
  return {bytes.size, [read = bytes.read, size](int64_t offset, std::span<std::byte> out) {
            RETURN_IF_ERROR(read(offset, out));
            for (auto at = out.begin(); at < out.end(); at += size) std::reverse(at, at + size);
            return absl::OkStatus();
          }};
}

}  // namespace

absl::StatusOr<FileTensor> ReadNpy(const Bytes& bytes) {
  ASSIGN_OR_RETURN(const auto header, ReadHeader(bytes));
  ASSIGN_OR_RETURN(const auto type, ParseDescr(header.first));
  ASSIGN_OR_RETURN(Shape shape, ParseShape(header.first));
  ASSIGN_OR_RETURN(const std::string_view order, ValueOf(header.first, "fortran_order"));
  if (!order.starts_with("True") && !order.starts_with("False")) return Malformed("fortran_order");

  const auto [dtype, big_endian] = type;
  const Bytes data = bytes.Skip(header.second);
  const int64_t needed = ElementCount(shape) * SizeOf(dtype);
  if (data.size != needed) {
    return DataLoss(
        "{}: shape {} of {} needs {} bytes of data, and it has {}",
        data.size < needed ? "it is cut short" : "something follows its array, perhaps more arrays",
        ToString(shape), NameOf(dtype), needed, data.size);
  }
  const bool transposed = order.starts_with("True") && shape.size() > 1;
  if (transposed) std::ranges::reverse(shape);
  return FileTensor{
      .source = {dtype, shape, (big_endian ? Swapped(data, SizeOf(dtype)) : data).read},
      .transposed = transposed};
}

std::string NpyHeader(DType dtype, Shape shape, bool transposed) {
  if (transposed) std::ranges::reverse(shape);
  const auto* type =
      std::ranges::find(kTypeCodes, dtype, [](const auto& each) { return each.second; });
  std::string text = fmt::format("{{'descr': '<{}', 'fortran_order': {}, 'shape': ({}{}), }}",
                                 type->first, transposed ? "True" : "False", fmt::join(shape, ", "),
                                 shape.size() == 1 ? "," : "");
  // Spaces and a newline pad it, so that the data begins at a multiple of 64.
  constexpr int64_t kPrefixBytes = 10;
  text.resize(CeilDiv(kPrefixBytes + std::ssize(text) + 1, 64) * 64 - kPrefixBytes, ' ');
  text.back() = '\n';
  const char version_and_length[] = {1, 0, static_cast<char>(text.size()),
                                     static_cast<char>(text.size() >> 8)};
  return std::string(kNpyMagic) + std::string(version_and_length, 4) + text;
}

}  // namespace calibrant
