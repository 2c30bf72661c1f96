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
  std::string run;  // As RunOf gives it.
  std::optional<Role> role;
  std::optional<int64_t> order;
  std::optional<int64_t> stride;  // As its monitor gives it.
  std::vector<Symptom> all;
};

// The prefix of the scope that a tensor lies in. The slashes of its module's path make no scopes.
// Symptoms follow from each other only inside one run.
std::string_view RunOf(std::string_view name, const Description& description);

// An incident, and the first few of the tensors that followed, in the order in which they did.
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

// A run with more keeps its first and its last, in equal parts.
inline constexpr size_t kMaxIncidentsInRun = 256;

// The earliest first.
std::vector<Diagnosis> Diagnose(std::span<const TensorSymptoms* const> tensors);

}  // namespace calibrant
