// Whose files a scope's ranges can be exported as.
#pragma once

#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers are those of the wire's ExportRequest.Format.
enum class ExportFormat {
  kJson = 1,
  kOnnxRuntime,
  kPyTorch,
  kTensorRt,
  kCompressedTensors,
  kImatrix
};

template <>
struct EnumNames<ExportFormat> {
  static constexpr std::pair<ExportFormat, std::string_view> kAll[] = {
      {ExportFormat::kJson, "json"},
      {ExportFormat::kOnnxRuntime, "onnxruntime"},
      {ExportFormat::kPyTorch, "pytorch"},
      {ExportFormat::kTensorRt, "tensorrt"},
      {ExportFormat::kCompressedTensors, "compressed-tensors"},
      {ExportFormat::kImatrix, "imatrix"}};
};

// How a quantizer numbers its integer levels: from -2^(bits-1), or from 0. The numbers are those
// of the wire's ExportRequest.Levels.
enum class Levels { kSigned = 1, kUnsigned };

template <>
struct EnumNames<Levels> {
  static constexpr std::pair<Levels, std::string_view> kAll[] = {{Levels::kSigned, "signed"},
                                                                 {Levels::kUnsigned, "unsigned"}};
};

}  // namespace calibrant
