#include "server/detection/monitor.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <set>

#include "server/detection/incidents.h"
#include "server/state/monitor_coding.h"
#include "tests/support/status_matchers.h"

namespace calibrant {
namespace {

Moments Bell(double std) {
  const auto reach = static_cast<float>(3 * std);
  return {{.count = 100}, -reach, reach, 0, 100 * std * std};
}

Moments OneNan() { return {{.nan_count = 1}}; }

void Send(Monitor& monitor, int rank, int64_t step, const Moments& values) {
  monitor.Add(
      {{{"rank", std::to_string(rank)}}, Time(std::chrono::seconds(step)), step, true, values}, {});
}

// Mostly the next step of healthy values, and now and then anything else.
void SendAnything(Monitor& monitor, std::mt19937& random, std::vector<int64_t>& steps) {
  const auto rank = static_cast<int>(random() % steps.size());
  const auto chance = random() % 200;
  steps[rank] = chance == 0 ? steps[rank] * 9 / 10 : steps[rank] + 1;
  const double std = chance == 1                         ? 0
                     : chance == 2                       ? 1e30
                     : rank == 0 && steps[rank] / 40 % 2 ? 3
                                                         : 1;
  Send(monitor, rank, steps[rank], chance == 3 ? OneNan() : Bell(std));
}

// Replicas fold at different moments, and must still agree.
TEST(MonitorTest, BeingStoredAtAnyMomentChangesNothing) {
  Monitor whole;
  Monitor stored;
  std::mt19937 first(5);
  std::mt19937 second(5);
  std::vector<int64_t> first_steps(4);
  std::vector<int64_t> second_steps(4);
  for (int i = 0; i < 20'000; ++i) {
    SendAnything(whole, first, first_steps);
    SendAnything(stored, second, second_steps);
    if (i % 397 == 0) stored = Must(DecodeMonitor(EncodeMonitor(stored)));
  }
  EXPECT_EQ(stored.state().tracks, whole.state().tracks);
  EXPECT_EQ(stored.state().history.points(), whole.state().history.points());
  EXPECT_EQ(EncodeMonitor(stored), EncodeMonitor(whole));
  std::set<IncidentKind> kinds;
  for (const Symptom& each : whole.Symptoms({})) kinds.insert(each.finding.kind());
  EXPECT_EQ(kinds.size(), 4);
}

TEST(MonitorTest, ItsStateIsBoundedWhateverComes) {
  Monitor monitor;
  std::mt19937 random(6);
  std::vector<int64_t> steps(20);
  for (int i = 0; i < 60'000; ++i) {
    SendAnything(monitor, random, steps);
    ASSERT_LE(monitor.state().history.points().size(), StepHistory::kMaxPoints);
    ASSERT_LE(monitor.state().symptoms.all().size(), SymptomLog::kMaxSymptoms);
  }
  size_t levels = 0;
  for (const auto& [labels, track] : monitor.state().tracks) levels += track.levels.size();
  EXPECT_LE(levels, steps.size() * (128 + 8 * 17) * 3 / 2);
}

TEST(MonitorTest, SourcesThatComeAndGoAreForgotten) {
  Monitor monitor;
  for (int i = 0; i < 40'000; ++i) Send(monitor, i, i, Bell(1));
  EXPECT_LE(monitor.state().tracks.size(), Monitor::kMaxSources * 3 / 2 + 1);
  EXPECT_TRUE(monitor.state().tracks.contains({{"rank", "39999"}}));
}

TEST(MonitorTest, OneOfAThousandSourcesStandsOut) {
  Monitor monitor;
  std::mt19937 random(7);
  std::lognormal_distribution<double> noise(0, 0.05);
  for (int64_t step = 0; step < 20; ++step) {
    for (int rank = 0; rank < 1000; ++rank)
      Send(monitor, rank, step, Bell(noise(random) * (rank == 613 && step >= 11 ? 2 : 1)));
  }
  const std::vector<Symptom> symptoms = monitor.Symptoms({});
  ASSERT_EQ(symptoms.size(), 1);
  EXPECT_EQ(symptoms[0].labels, (Labels{{"rank", "613"}}));
  EXPECT_EQ(std::pair(symptoms[0].step, symptoms[0].last_step), std::pair(11L, 19L));
}

// Or the layer after it would be blamed for what it has forgotten.
TEST(MonitorTest, AFullLogNeverMakesAFollowerACause) {
  Monitor cause;
  Monitor follower;
  for (int64_t step = 0; step < 6000; step += 10) {
    Send(cause, 0, step, step % 20 == 0 ? OneNan() : Bell(1));
    Send(follower, 0, step, step % 200 == 0 ? OneNan() : Bell(1));
  }
  const TensorSymptoms first("run/a", {.order = 0}, cause);
  const TensorSymptoms second("run/b", {.order = 1}, follower);
  const std::vector<Diagnosis> found = Diagnose(std::array{&second, &first});
  EXPECT_EQ(found.size(), SymptomLog::kMaxSymptoms);
  for (const Diagnosis& each : found) EXPECT_EQ(each.incident.name, "run/a");
}

TEST(MonitorTest, AFullLogKeepsANanAmongSpikes) {
  Monitor monitor;
  for (int64_t step = 0; step < 2000; ++step)
    Send(monitor, 0, step, step == 212 ? OneNan() : Bell(step % 20 == 10 ? 100 : 1));
  EXPECT_EQ(std::ranges::count(monitor.Symptoms({}), 212, &Symptom::step), 1);
}

TEST(MonitorTest, ANewSourceAtAnOldStepAfterASilenceIsANewAttempt) {
  for (const auto& [silence, incident_count] : {std::pair(5, 1), std::pair(300, 2)}) {
    Monitor monitor;
    for (int64_t step = 0; step < 50; ++step)
      Send(monitor, 0, step, step < 30 ? Bell(1) : OneNan());
    monitor.Add({{{"host", "spare"}}, Time(std::chrono::seconds(50 + silence)), 40, true, OneNan()},
                {});
    const TensorSymptoms tensor("run/a", {}, monitor);
    EXPECT_EQ(Diagnose(std::array{&tensor}).size(), incident_count);
  }
}

TEST(MonitorTest, DamageIsDataLoss) {
  Monitor monitor;
  Send(monitor, 0, 0, OneNan());
  std::string bytes = EncodeMonitor(monitor);
  bytes[bytes.size() / 2] ^= 1;
  EXPECT_TRUE(absl::IsDataLoss(DecodeMonitor(bytes).status()));
}

TEST(RunTest, AModulesSlashesMakeNoScopes) {
  EXPECT_EQ(RunOf("team/run7/blocks.9.mlp", {.module = "blocks.9.mlp"}), "team/run7/");
  EXPECT_EQ(RunOf("run7/block9/mlp:1", {.module = "block9/mlp"}), "run7/");
  EXPECT_EQ(RunOf("run7/block9/mlp", {}), "run7/block9/");
  EXPECT_EQ(RunOf("x", {}), "");
}

}  // namespace
}  // namespace calibrant
