// From the files on a command line to batches.
#pragma once

#include <string>
#include <vector>

#include "client/cli/arguments.h"
#include "client/cli/progress.h"
#include "client/cpp/client.h"

namespace calibrant::cli {

struct Input {
  std::string name;  // In full.
  std::string path;
  FileTensor tensor;
  bool is_one_of_many = false;  // In its file.
  BatchOptions options;
};

// Opens and checks every file, so that a bad one is found before anything counts.
absl::StatusOr<std::vector<Input>> OpenInputs(const Arguments& arguments, Progress& progress);

// Sets each input's options from the flags and from what its name already has,
// and checks that the inputs fit their names. One of many in a file is passed over, with a warning,
// if its shape does not suit the flags.
absl::Status FitToNames(const Client& client, const Arguments& arguments,
                        std::vector<Input>& inputs);

// The input's source, reporting to `progress` as it is read.
TensorSource WithProgress(const Input& input, Progress& progress);

}  // namespace calibrant::cli
