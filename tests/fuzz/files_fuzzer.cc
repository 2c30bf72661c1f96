// Any bytes as a tensor file.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "common/files/tensor_file.h"
#include "kernels/base/status.h"
#include "tests/fuzz/require.h"

namespace calibrant {
namespace {

void Fuzz(std::span<const uint8_t> input) {
  static const int descriptor = memfd_create("tensors", 0);
  static const std::string path = fmt::format("/proc/self/fd/{}", descriptor);
  Require(ftruncate(descriptor, 0) == 0 &&
              pwrite(descriptor, input.data(), input.size(), 0) == std::ssize(input),
          "the input is written");

  const auto file = OpenTensorFile(path);
  if (!file.ok()) {
    return Require(MessageOf(file.status()).find(path) != std::string::npos,
                   "an error names the file");
  }
  for (const FileTensor& tensor : file->tensors) {
    std::vector<std::byte> values(std::min<int64_t>(tensor.source.bytes(), 1 << 20));
    if (values.empty()) continue;
    const absl::Status status = tensor.source.read(0, values);
    Require(status.ok(), "a file that opens can be read: " + status.ToString());
  }
}

}  // namespace
}  // namespace calibrant

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  calibrant::Fuzz({data, size});
  return 0;
}
