// Joins the symptoms of many tensors into their causes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/description.h"
#include "server/detection/monitor.h"

namespace calibrant {

// One tensor's symptoms, and where it stands in its model.
struct TensorSymptoms {
  TensorSymptoms(std::string name, const Description& description, const Monitor& monitor);

  // Roughly, in memory.
  int64_t Bytes() const;

  std::string name;
  std::string run;  // The run that the tensor belongs to, from RunOf.
  std::optional<Role> role;
  std::optional<int64_t> order;
  std::optional<int64_t> stride;  // The steps between its batches, from Monitor::Stride.
  std::vector<Symptom> all;
};

// Returns a tensor's run, which is the prefix of the scope that the tensor lies in. Slashes inside
// its module's path do not count as scopes. One symptom can follow from another only inside one
// run.
std::string_view RunOf(std::string_view name, const Description& description);

// An incident, and the first few tensors whose symptoms followed from it, in the order in which
// they followed.
struct Diagnosis {
  struct Follower {
    std::string name;
    IncidentKind kind;
    int64_t step;
    std::string finding;
  };

  static constexpr size_t kMaxFollowers = 20;

  Incident incident;
  std::string run;
  std::vector<Follower> followers;
};

// A run with more incidents keeps its earliest and its latest, in equal numbers.
inline constexpr size_t kMaxIncidentsInRun = 256;

// Joins the tensors' symptoms into incidents, and returns the earliest incident first.
std::vector<Diagnosis> Diagnose(std::span<const TensorSymptoms* const> tensors);

}  // namespace calibrant
