#include "client/cli/quantize.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "common/files/file.h"
#include "common/files/npy.h"
#include "common/files/npz.h"
#include "common/name.h"
#include "kernels/base/status.h"

namespace calibrant::cli {
namespace {

std::vector<float> Widened(DType dtype, std::span<const std::byte> data) {
  std::vector<float> values(data.size() / SizeOf(dtype));
  WidenTo(dtype, data.data(), std::ssize(values), values.data());
  return values;
}

// `file` may be null.
absl::StatusOr<QuantizeResult> QuantizeOne(const Client& client, const Arguments& arguments,
                                           const Input& input, const OutputFile* file,
                                           Progress& progress) {
  const TensorSource& source = input.tensor.source;
  const bool widen = source.dtype == DType::kBFloat16;  // NumPy has no such type.
  const std::string header =
      NpyHeader(widen ? DType::kFloat32 : source.dtype, source.shape, input.tensor.transposed);
  const auto write = [&](int64_t offset, std::span<const std::byte> data) {
    return file == nullptr ? absl::OkStatus()
                           : Annotate(file->Write(offset, data), Printable(arguments.output));
  };
  RETURN_IF_ERROR(write(0, std::as_bytes(std::span(header))));

  QuantizeResult result;
  std::vector<std::byte> original;
  const auto sink = [&](int64_t offset, std::span<const std::byte> data) {
    progress.Show("receiving " + input.name, offset, source.bytes());
    original.resize(data.size());
    RETURN_IF_ERROR(source.read(offset, original));
    const std::vector<float> outputs = Widened(source.dtype, data);
    if (offset == 0) result.error = {};
    result.error.Add(Widened(source.dtype, original), outputs);
    return widen ? write(std::ssize(header) + 2 * offset, std::as_bytes(std::span(outputs)))
                 : write(std::ssize(header) + offset, data);
  };
  const QuantizeOptions options = {.recipe = arguments.recipe,
                                   .update = !arguments.no_update,
                                   .snapshot = arguments.snapshot,
                                   .batch = input.options};
  ASSIGN_OR_RETURN(Quantized quantized,
                   client.Quantize(input.name, WithProgress(input, progress), sink, options));
  result.stats = std::move(quantized.stats);
  return result;
}

}  // namespace

void QuantizationError::Add(std::span<const float> inputs, std::span<const float> outputs) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const double x = inputs[i];
    if (!std::isfinite(x)) continue;
    const double error = outputs[i] - x;
    ++count;
    signal += x * x;
    noise += error * error;
    max_error = std::max(max_error, std::abs(error));
  }
}

double QuantizationError::sqnr_db() const { return 10 * std::log10(signal / noise); }

double QuantizationError::rms_error() const {
  return std::sqrt(noise / static_cast<double>(count));
}

absl::StatusOr<std::vector<QuantizeResult>> QuantizeInputs(const Client& client,
                                                           const Arguments& arguments,
                                                           const std::vector<Input>& inputs,
                                                           Progress& progress) {
  const std::string& output = arguments.output;
  const std::string label = Printable(output);
  const bool archive = output.ends_with(".npz");
  if (!output.empty() && !archive && inputs.size() > 1) {
    return InvalidArgument("{} holds {} tensors, so the output must be a .npz file",
                           Printable(inputs[0].path), inputs.size());
  }
  if (output.ends_with(".safetensors") || output.ends_with(".csv") || output.ends_with(".txt")) {
    return InvalidArgument("{}: the output can only be .npy or .npz", label);
  }
  // Made first, so that a bad path is found before anything counts.
  std::vector<std::unique_ptr<OutputFile>> files(inputs.size());
  std::vector<std::pair<std::string, std::string>> members;
  for (size_t i = 0; i < inputs.size() && !output.empty(); ++i) {
    ASSIGN_OR_RETURN(files[i], Annotate(OutputFile::Create(output), label));
    members.emplace_back(inputs[i].tensor.key.value_or("arr_0"), files[i]->temporary_path());
  }

  std::vector<QuantizeResult> results(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSIGN_OR_RETURN(results[i],
                     QuantizeOne(client, arguments, inputs[i], files[i].get(), progress));
  }
  RETURN_IF_ERROR(client.Flush());
  if (!output.empty())
    RETURN_IF_ERROR(Annotate(archive ? WriteNpz(output, members) : files[0]->Commit(), label));
  return results;
}

}  // namespace calibrant::cli
