// The calls that are not streams of batches: each validates its request, calls
// the registry and converts the result. They may wait for a commit.
#pragma once

#include "absl/status/statusor.h"
#include "calibrant/v1/calibrant.pb.h"
#include "server/registry/registry.h"

namespace calibrant {

absl::StatusOr<v1::ResumeWriterResponse> Handle(Registry& registry,
                                                const v1::ResumeWriterRequest& request);
absl::StatusOr<v1::DeclareResponse> Handle(Registry& registry, const v1::DeclareRequest& request);
absl::StatusOr<v1::Stats> Handle(Registry& registry, const v1::GetRequest& request);
absl::StatusOr<v1::ListResponse> Handle(Registry& registry, const v1::ListRequest& request);
absl::StatusOr<Tensor> Handle(Registry& registry, const v1::ValueRequest& request);
absl::StatusOr<v1::DeleteResponse> Handle(Registry& registry, const v1::DeleteRequest& request);

}  // namespace calibrant
