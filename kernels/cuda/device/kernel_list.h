// Every kernel, as X(its name, its argument's type, the least blocks that a multiprocessor must
// have registers for, the device function that it calls). kernels.cu defines them from this list,
// and the host looks them up from it.
#pragma once

#define CALIBRANT_KERNELS(X)                                            \
  CALIBRANT_SUMMARY_KERNELS(X, float32, float)                          \
  CALIBRANT_SUMMARY_KERNELS(X, float16, Float16)                        \
  CALIBRANT_SUMMARY_KERNELS(X, bfloat16, BFloat16)                      \
  X(summarize_bins_bfloat16, SummarizeArguments, 3, SummarizeBins)      \
  X(summarize_any, SummarizeArguments, 3, SummarizeAnyLayout<void>)     \
  X(drain, DrainArguments, 2, Drain)                                    \
  CALIBRANT_RULE_KERNELS(X, tensorflow, Rule::kTensorFlow)              \
  CALIBRANT_RULE_KERNELS(X, pytorch, Rule::kPyTorch)                    \
  CALIBRANT_RULE_KERNELS(X, onnx, Rule::kOnnx)                          \
  CALIBRANT_RULE_KERNELS(X, fp8_e4m3, Rule::kFp8E4M3)                   \
  CALIBRANT_RULE_KERNELS(X, fp8_e5m2, Rule::kFp8E5M2)                   \
  CALIBRANT_RULE_KERNELS(X, compressed_int, Rule::kCompressedInt)       \
  CALIBRANT_RULE_KERNELS(X, compressed_fp8, Rule::kCompressedFp8)       \
  X(blocks_float32, BlockArguments, 4, QuantizeBlockVectors<float>)     \
  X(blocks_float16, BlockArguments, 4, QuantizeBlockVectors<Float16>)   \
  X(blocks_bfloat16, BlockArguments, 4, QuantizeBlockVectors<BFloat16>) \
  X(blocks_any, BlockArguments, 2, QuantizeAnyBlocks)                   \
  X(find_peak, PeakArguments, 4, FindPeak)

#define CALIBRANT_SUMMARY_KERNELS(X, dtype, T)                                    \
  X(summarize_runs_##dtype, SummarizeArguments, 3, SummarizeRuns<T>)              \
  X(summarize_columns_##dtype, SummarizeArguments, 2, SummarizeColumns<T, false>) \
  X(summarize_filtered_##dtype, SummarizeArguments, 2, SummarizeColumns<T, true>) \
  X(summarize_any_##dtype, SummarizeArguments, 3, SummarizeAnyLayout<T>)

#define CALIBRANT_RULE_KERNELS(X, name, rule)                                   \
  X(quantize_##name##_float32, QuantizeArguments, 4, Quantize<rule, float>)     \
  X(quantize_##name##_float16, QuantizeArguments, 4, Quantize<rule, Float16>)   \
  X(quantize_##name##_bfloat16, QuantizeArguments, 4, Quantize<rule, BFloat16>) \
  X(quantize_##name##_float64, QuantizeArguments, 4, Quantize<rule, double>)    \
  X(gradient_##name, QuantizeArguments, 4, Gradient<rule>)
