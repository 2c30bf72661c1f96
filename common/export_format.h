// Whose files a scope's ranges can be exported as.
#pragma once

#include "kernels/base/enum_names.h"

namespace calibrant {

// The numbers are those of the wire's ExportRequest.Format.
enum class ExportFormat { kJson = 1, kOnnxRuntime, kPyTorch, kTensorRt, kCompressedTensors };

template <>
struct EnumNames<ExportFormat> {
  static constexpr std::pair<ExportFormat, std::string_view> kAll[] = {
      {ExportFormat::kJson, "json"},
      {ExportFormat::kOnnxRuntime, "onnxruntime"},
      {ExportFormat::kPyTorch, "pytorch"},
      {ExportFormat::kTensorRt, "tensorrt"},
      {ExportFormat::kCompressedTensors, "compressed-tensors"}};
};

}  // namespace calibrant
