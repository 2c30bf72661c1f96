// What a tensor is in its model. Exports read the description, so they need not guess from the
// tensor's name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "kernels/base/enum_names.h"
#include "kernels/summary/moments.h"
#include "kernels/tensor/dtype.h"

namespace calibrant {

// The numbers are those of the wire's Description.Role.
enum class Role { kInput = 1, kOutput, kWeight, kKey, kValue, kGradient, kColumn };

template <>
struct EnumNames<Role> {
  static constexpr std::pair<Role, std::string_view> kAll[] = {
      {Role::kInput, "input"},  {Role::kOutput, "output"}, {Role::kWeight, "weight"},
      {Role::kKey, "key"},      {Role::kValue, "value"},   {Role::kGradient, "gradient"},
      {Role::kColumn, "column"}};
};

// Returns how many of the values in `counts` are faults. Infinities always are. NaN are too, except
// in a table's column, where they stand for missing values.
inline int64_t NonFiniteCount(const Counts& counts, std::optional<Role> role) {
  return counts.inf_count + (role == Role::kColumn ? 0 : counts.nan_count);
}

// Every field is optional: one that is absent or empty is not known.
struct Description {
  std::optional<Role> role;      // What the tensor is to its module.
  std::optional<DType> dtype;    // Its element type in the model.
  std::string module;            // The module's path.
  std::string port;              // Which of the module's inputs or outputs, unless it is the first.
  std::optional<int64_t> order;  // Its place in the order of execution, from 0.
  std::string graph_name;        // Its name in the ONNX graph that has computed it.
  // The name of a tensor that has the same values, and holds their second moments.
  std::string same_as;
  std::string scaled_by;  // The module whose weights can scale each of its channels.

  // Damage is the KL divergence of the model's predictions from those of the float model.
  std::optional<double> sensitivity;  // The damage per unit of mean squared error.
  std::optional<double> damage;       // The measured damage of quantizing the tensor's module.

  std::optional<bool> training;  // Whether the model is being trained.

  absl::Status Validate() const;

  // Returns a conflict if `newer` has another role, since the values of two different parts of the
  // model would then be pooled under one name.
  absl::Status CheckAgrees(const Description& newer) const;

  // Copies the fields that are known in `newer`.
  void Update(const Description& newer);

  // Returns the total length of the string fields.
  int64_t Bytes() const;

  // A short text such as "input of fc1, float16". Empty if nothing is known.
  std::string ToString() const;

  bool operator==(const Description&) const = default;
};

}  // namespace calibrant
