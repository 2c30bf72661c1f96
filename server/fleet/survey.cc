#include "server/fleet/survey.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace calibrant {
namespace {

// A source is quiet once it is this far behind the rest of its job.
constexpr std::chrono::minutes kQuietTime(5);

std::string JobOf(const Source& source) {
  const auto found = source.labels.find("job");
  return found == source.labels.end() ? "" : found->second;
}

}  // namespace

int64_t SurveyedScope::problem_count() const {
  return view->totals().problem_count + std::ranges::count(sources, true, &Source::quiet);
}

std::vector<Problem> SurveyedScope::Problems() const {
  std::vector<Problem> problems = view->problems();
  for (const Source& source : sources) {
    if (!source.quiet) continue;
    const Time seen = source.totals.last_seen;
    const std::chrono::duration<double> silence = std::chrono::system_clock::now() - seen;
    problems.push_back({ProblemKind::kQuietSource, std::string(TopPrefixOf(prefix)), "",
                        silence.count(), "", Origin{source.labels, 0, seen}});
  }
  KeepGravest(problems);
  return problems;
}

Overview::Overview(std::vector<std::shared_ptr<const SurveyedScope>> unsorted) {
  std::vector<std::tuple<bool, int, int64_t, size_t>> ranks;
  for (const auto& scope : unsorted) {
    const std::vector<Problem> own = scope->Problems();
    const int gravest =
        own.empty() ? std::numeric_limits<int>::max() : static_cast<int>(own[0].kind);
    const Incidents& had = scope->view->incidents();
    ranks.emplace_back(had.empty(), gravest, -scope->problem_count(), ranks.size());
    tensor_count += std::ssize(scope->view->rows());
    incident_count += std::ssize(had);
    incidents.insert(incidents.end(), had.begin(), had.end());
    problem_count += scope->problem_count();
    problems.insert(problems.end(), own.begin(), own.end());
    if (problems.size() > 8 * kMaxProblems) KeepGravest(problems);
  }
  KeepGravest(problems);
  KeepLatest(incidents);
  std::ranges::sort(ranks);
  for (const auto& rank : ranks) scopes.push_back(std::move(unsorted[std::get<size_t>(rank)]));
}

std::shared_ptr<const SurveyedScope> Survey::Find(const std::string& prefix,
                                                  const Rights& rights) const {
  const auto found = scopes.find(TopPrefixOf(prefix));
  if (found == scopes.end()) return nullptr;
  const SurveyedScope& top = *found->second;
  if (top.prefix == prefix) return found->second;
  auto inner = std::make_shared<SurveyedScope>(SurveyedScope{prefix, top.view->Within(prefix)});
  if (rights.CanRead(top.prefix)) inner->sources = top.sources;
  return inner->view->rows().empty() ? nullptr : inner;
}

std::shared_ptr<const TensorHealth> Survey::FindRow(std::string_view key) const {
  const auto scope = scopes.find(TopPrefixOf(key));
  return scope == scopes.end() ? nullptr : scope->second->view->Find(key);
}

std::shared_ptr<const Overview> Survey::OverviewFor(const Rights& rights) const {
  if (rights.CanRead("")) return overview;
  std::vector<std::shared_ptr<const SurveyedScope>> readable;
  for (const std::string& prefix : rights.ReadableIn("")) {
    if (auto scope = Find(prefix, rights)) readable.push_back(std::move(scope));
  }
  return std::make_shared<Overview>(std::move(readable));
}

void FindQuietSources(std::vector<Source>& sources, Time now) {
  // A job that has ended has no quiet sources, nor has a client that names no job.
  std::map<std::string, Time> last_seen;
  for (const Source& source : sources) {
    Time& time = last_seen[JobOf(source)];
    time = std::max(time, source.totals.last_seen);
  }
  for (Source& source : sources) {
    const std::string job = JobOf(source);
    const bool job_goes_on = !job.empty() && now - last_seen[job] <= kQuietTime;
    source.quiet = job_goes_on && last_seen[job] - source.totals.last_seen > kQuietTime;
  }
  std::ranges::stable_sort(sources, std::greater<>(), [](const Source& source) {
    return std::pair(source.totals.non_finite_count > 0, source.quiet);
  });
}

}  // namespace calibrant
