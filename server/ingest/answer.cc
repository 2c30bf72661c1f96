#include "server/ingest/answer.h"

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/assembler.h"
#include "kernels/ops/ops.h"

namespace calibrant {
namespace {

using Messages = std::deque<v1::StreamResponse>;

struct Extras {
  std::optional<SparseTensor> outliers;
  std::optional<Codes> codes;
};

absl::StatusOr<Extras> QuantizeWhole(const RequestContext& context,
                                     const Quantization& quantization, AnswerForm form,
                                     HeldTensor& held) {
  Extras extras;
  std::vector<std::byte> values = held.Joined();
  if (form.codes) {
    absl::StatusOr<Codes> codes = quantization.Encode(context.backend, values.data());
    RETURN_IF_ERROR(AsDeviceFault(codes.status()));
    extras.codes = *std::move(codes);
  }
  Tensor clipped = form.outliers ? Tensor::Zeros(DType::kUint8, quantization.shape) : Tensor();
  RETURN_IF_ERROR(AsDeviceFault(
      quantization.Apply(context.backend, values.data(), values.data(),
                         form.outliers ? clipped.elements<uint8_t>().data() : nullptr)));
  if (form.outliers) {
    ASSIGN_OR_RETURN(extras.outliers,
                     ops::DenseToSparse({quantization.dtype, quantization.shape, held.Joined()},
                                        clipped, context.max_tensor_bytes));
  }
  held.Overwrite(values);
  return extras;
}

void PutValues(const Quantization& quantization, bool hand_typed, std::vector<std::string>& pieces,
               Messages& messages) {
  v1::Quantized& answer = *messages.front().mutable_quantized();
  v1::Tensor& values = *answer.mutable_values() =
      TensorHead(quantization.dtype, quantization.shape);
  if (pieces.size() == 1 && answer.ByteSizeLong() < kChunkBytes) {
    if (!hand_typed) return values.set_data(std::move(pieces[0]));
    const auto* floats = reinterpret_cast<const float*>(pieces[0].data());
    return values.mutable_values()->Add(floats, floats + ElementCount(quantization.shape));
  }
  values.set_more(!pieces.empty());
  for (std::string& piece : pieces) {
    v1::Chunk& chunk = *messages.emplace_back().mutable_chunk();
    chunk.set_more(&piece != &pieces.back());
    chunk.set_data(std::move(piece));
  }
}

absl::Status PutOutliers(const SparseTensor& outliers, Messages& messages) {
  v1::SparseTensor& sparse = *messages.front().mutable_quantized()->mutable_outliers();
  sparse.mutable_shape()->Add(outliers.shape.begin(), outliers.shape.end());
  RETURN_IF_ERROR(PutTensor(outliers.indices.view(), *sparse.mutable_indices(), messages));
  return PutTensor(outliers.values.view(), *sparse.mutable_values(), messages);
}

absl::Status PutCodes(const Codes& codes, Messages& messages) {
  v1::Codes& proto = *messages.front().mutable_quantized()->mutable_codes();
  if (codes.global_scale) proto.set_global_scale(*codes.global_scale);
  RETURN_IF_ERROR(PutTensor(codes.elements.view(), *proto.mutable_elements(), messages));
  RETURN_IF_ERROR(PutTensor(codes.scales.view(), *proto.mutable_scales(), messages));
  if (!codes.zero_points) return absl::OkStatus();
  return PutTensor(codes.zero_points->view(), *proto.mutable_zero_points(), messages);
}

}  // namespace

// Outliers and codes are held twice: as tensors, and as replies.
int64_t AnswerForm::WorkingBytes(const Quantization& quantization) const {
  constexpr int64_t kBytesPerBlock = sizeof(BlockScale) + 2 * (sizeof(double) + 1);
  if (!NeedsWhole(quantization.recipe)) return 0;
  const int64_t size = SizeOf(quantization.dtype);
  const int64_t for_outliers = size + 2 + 2 * OutlierBytes(quantization.dtype, quantization.shape);
  const bool has_scales = codes && quantization.recipe.HasBlocks();
  return (size + (outliers ? for_outliers : 0) + (codes ? 2 : 0)) *
             ElementCount(quantization.shape) +
         (has_scales ? kBytesPerBlock * ElementCount(quantization.Blocks().scale_shape()) : 0);
}

int64_t OutlierBytes(DType dtype, const Shape& shape) {
  return std::ssize(shape) * SizeOf(DType::kInt64) + SizeOf(dtype);
}

absl::Status AsDeviceFault(const absl::Status& status) {
  return status.ok() ? status : Unavailable("{}", MessageOf(status));
}

absl::StatusOr<Messages> AnswerWith(const RequestContext& context, BatchPass& pass,
                                    const Quantization& quantization, AnswerForm form,
                                    v1::Quantized head, HeldTensor& held) {
  Extras extras;
  if (form.NeedsWhole(quantization.recipe)) {
    ASSIGN_OR_RETURN(extras, QuantizeWhole(context, quantization, form, held));
  } else {
    RETURN_IF_ERROR(AsDeviceFault(held.Quantize(
        pass, quantization.dtype, quantization.SliceOf(nullptr).layout, quantization.Grids())));
  }
  Messages messages(1);
  *messages.front().mutable_quantized() = std::move(head);
  PutValues(quantization, form.hand_typed, held.pieces(), messages);
  if (extras.outliers) RETURN_IF_ERROR(PutOutliers(*extras.outliers, messages));
  if (extras.codes) RETURN_IF_ERROR(PutCodes(*extras.codes, messages));
  return messages;
}

}  // namespace calibrant
