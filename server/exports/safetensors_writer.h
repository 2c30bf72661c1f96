// Builds a small .safetensors file in memory.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/tensor/dtype.h"
#include "kernels/tensor/shape.h"

namespace calibrant {

class SafetensorsWriter {
 public:
  template <typename T>
  void Add(std::string key, Shape shape, const std::vector<T>& values) {
    entries_.push_back({std::move(key),
                        kDTypeOf<T>,
                        std::move(shape),
                        {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)}});
  }

  // Fails if two tensors have one key.
  absl::StatusOr<std::string> Finish(const std::map<std::string, std::string>& metadata);

 private:
  struct Entry {
    std::string key;
    DType dtype;
    Shape shape;
    std::string data;
  };

  std::vector<Entry> entries_;
};

}  // namespace calibrant
