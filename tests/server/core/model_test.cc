// Random operations and faults, with every answer compared with that of a simple model.
#include <cmath>
#include <deque>
#include <random>
#include <set>

#include "common/protos.h"
#include "tests/server/core_fixture.h"
#include "tests/support/summaries.h"

namespace calibrant {
namespace {

// Each tensor's settings follow from its name. Its values are whole numbers, each a bin of its own.
const std::vector<std::string> kModelNames = {"a/all",    "a/last",    "a/decay", "a/b/all",
                                              "a/b/last", "a/b/decay", "c/all",   "c/last"};
const std::vector<std::string> kModelScopes = {"a", "a/b", "c"};

Settings SettingsOfName(const std::string& name) {
  return {.window = name.ends_with("last")    ? WindowSpec::Last(3)
                    : name.ends_with("decay") ? WindowSpec::Decay(0.75)
                                              : WindowSpec(),
          .keep_last = true};
}

// Keeps every value that it has taken, and works the window out when it is asked.
struct ModelTensor {
  void Add(const WindowSpec& window, std::optional<int64_t> wanted, float value, bool is_batch) {
    const int64_t step = wanted.value_or(values.empty() ? 0 : values.rbegin()->first + 1);
    const auto open = window.kind == WindowSpec::Kind::kLast ? window.steps : 8;
    if (window.kind != WindowSpec::Kind::kAll &&
        std::distance(values.upper_bound(step), values.end()) >= open) {
      ++late_count;
      return;
    }
    values[step].push_back(value);
    if (is_batch && step == values.rbegin()->first) kept = value;
  }

  bool Matches(const WindowSpec& window, const Stats& stats) const {
    std::map<float, double> bins;
    int64_t count = 0;
    int steps = 0;
    for (auto step = values.rbegin(); step != values.rend(); ++step) {
      if (window.kind == WindowSpec::Kind::kLast && steps++ == window.steps) break;
      const auto age = static_cast<double>(values.rbegin()->first - step->first);
      for (const float value : step->second)
        bins[value] += window.kind == WindowSpec::Kind::kDecay ? std::pow(window.decay, age) : 1;
      count += std::ssize(step->second);
    }
    const Bins found = stats.histogram.value_or(Bins());
    bool matches = stats.count == count && stats.late_count == late_count &&
                   found.values.size() == bins.size() &&
                   stats.last_step.value_or(-1) == (values.empty() ? -1 : values.rbegin()->first);
    for (size_t i = 0; matches && i < found.values.size(); ++i)
      matches = std::abs(found.counts[i] - bins[found.values[i]]) <= 1e-12 * found.counts[i];
    return matches;
  }

  std::map<int64_t, std::vector<float>> values;  // By step.
  int64_t late_count = 0;
  std::optional<float> kept;
};

struct ModelState {
  void Erase(const std::string& prefix) {
    std::erase_if(tensors, [&](const auto& each) { return each.first.starts_with(prefix); });
    std::erase_if(merge_keys, [&](const auto& each) { return each.starts_with(prefix); });
  }

  // Replaces what is under `prefix` by what `other` has there.
  void Copy(const ModelState& other, const std::string& prefix) {
    Erase(prefix);
    for (const auto& each : other.tensors)
      if (each.first.starts_with(prefix)) tensors.insert(each);
    for (const auto& each : other.merge_keys)
      if (each.starts_with(prefix)) merge_keys.insert(each);
  }

  std::map<std::string, ModelTensor> tensors;
  std::set<std::string> merge_keys;  // Each after its scope's prefix.
};

struct Model {
  ModelState now;
  std::map<std::string, std::pair<std::string, ModelState>> snapshots;  // From tag, with the scope.
};

class ModelTest : public EachStoreTest {
 protected:
  void SetUp() override {
    options_.memory.bytes = 1 << 20;  // So that tensors are evicted.
    EachStoreTest::SetUp();
    if (GetParam() == "Postgres" && !IsSkipped()) other_ = OpenCore();
  }

  template <typename T>
  const T& Pick(const std::vector<T>& choices) {
    return choices[random_() % choices.size()];
  }

  void Step() {
    const auto choice = random_() % 100;
    if (choice < 45) return Observe();
    if (choice < 60) return CheckOne();
    if (choice < 68) return void(WithFault([&] { return Flush(); }));
    if (choice < 74) return Merge();
    if (choice < 83)
      return void(WithFault([&] { return core_->Fold(Pick(kModelNames)).status(); }));
    if (choice < 89) return void(WithFault([&] { return core_->SweepSome().status(); }));
    Settle();
    if (choice < 97) return ChangeScope();
    stream_.reset();
    if (other_ != nullptr && choice < 99) return std::swap(core_, other_);
    Restart();
  }

  // Runs `call` with a fault waiting for one of its first reads or writes, half of the time.
  absl::Status WithFault(const std::function<absl::Status()>& call) {
    std::atomic<int>& fault = *Pick<std::atomic<int>*>(
        {&faults_.lose_write_in, &faults_.doubt_write_in, &faults_.fail_read_in});
    const bool is_armed = random_() % 4 != 0;
    fault = is_armed ? Pick<int>({1, 1, 1, 2, 3, 4}) : 0;
    absl::Status status = call();
    if (fault.exchange(0) == 0 && is_armed) ++fault_count_;
    return status;
  }

  void Observe() {
    const std::string& name = Pick(kModelNames);
    const auto [step, value] = NextValue(name);
    model_.now.tensors[name].Add(SettingsOfName(name).window, step, value, /*is_batch=*/true);
    v1::StreamRequest& request = unacknowledged_.emplace_back();
    v1::Batch& batch = *request.add_batches();
    batch.set_name(name);
    batch.set_sequence(++sequence_);
    if (step) batch.set_step(*step);
    if (random_() % 5 == 0) batch.mutable_quantize();
    *batch.mutable_settings() = ToProto(SettingsOfName(name));
    batch.mutable_tensor()->add_values(value);
    if (stream_ && !stream_->Send(request).ok()) stream_.reset();
  }

  std::pair<std::optional<int64_t>, float> NextValue(const std::string& name) {
    const auto found = model_.now.tensors.find(name);
    const bool has_steps = found != model_.now.tensors.end() && !found->second.values.empty();
    const int64_t last = has_steps ? found->second.values.rbegin()->first : 0;
    const int64_t step = std::max<int64_t>(last + Pick<int>({0, 0, 0, 1, 2, -1, -4, -12}), 0);
    return {random_() % 4 == 0 ? std::nullopt : std::optional(step), 1 + random_() % 200};
  }

  // As an SDK does: it resumes its writer if it must, and sends again what is not durable.
  absl::Status Flush() {
    if (!stream_) {
      ASSIGN_OR_RETURN(const Journal::Resumed resumed, core_->Resume("w", 0, 0, 1));
      EXPECT_THAT(resumed.refusals, testing::IsEmpty());
      EXPECT_GE(resumed.writer.position, sequence_ - std::ssize(unacknowledged_));
      while (sequence_ - std::ssize(unacknowledged_) < resumed.writer.position)
        unacknowledged_.pop_front();
      stream_.emplace(Context(*core_));
      absl::Status status =
          stream_->Send(fmt::format("writer {{ id: 'w' epoch: {} }}", resumed.writer.epoch));
      for (const v1::StreamRequest& request : unacknowledged_)
        if (status.ok()) status = stream_->Send(request);
      if (!status.ok()) stream_.reset();
      RETURN_IF_ERROR(status);
    }
    absl::Status status = stream_->Flush();
    status.ok() ? unacknowledged_.clear() : stream_.reset();
    return status;
  }

  void Settle() {
    for (int tries = 0; !Flush().ok(); ++tries) ASSERT_LT(tries, 20);
  }

  void Merge() {
    if (!stream_ || other_ != nullptr) Settle();  // So that it comes after the batches.
    const std::string& name = Pick(kModelNames);
    const MergeMark mark = {std::string(ScopePrefixOf(name)), std::to_string(random_() % 12),
                            std::to_string(random_())};
    const auto [step, value] = NextValue(name);
    const bool is_new = model_.now.merge_keys.insert(mark.prefix + " " + mark.key).second;
    if (is_new)
      model_.now.tensors[name].Add(SettingsOfName(name).window, step, value, /*is_batch=*/false);
    const MergePlan plan = {mark, step, {{name, SettingsOfName(name), SummaryOf({value})}}};
    absl::StatusOr<MergeOutcome> outcome;
    WithFault([&] { return (outcome = core_->Merge(plan)).status(); }).IgnoreError();
    for (int tries = 0; !outcome.ok() && tries < 5; ++tries) {
      Settle();
      outcome = core_->Merge(plan);
    }
    ASSERT_EQ(Must(outcome).merged, is_new);
  }

  // A call that fails has done all of its work or none.
  void ChangeScope() {
    Model after = model_;
    std::function<absl::Status()> call;
    const std::string& scope = Pick(kModelScopes);
    const std::string prefix = scope + "/";
    const std::string tag = std::to_string(random_() % 4);
    const auto snapshot = model_.snapshots.find(tag);
    const auto choice = random_() % 8;
    if (choice == 0) {
      const std::string& name = Pick(kModelNames);
      after.now.tensors.erase(name);
      call = [&] { return core_->Delete(name, false).status(); };
    } else if (choice == 1) {
      after.now.Erase(prefix);
      std::erase_if(after.snapshots, [&](const auto& each) {
        return (each.second.first + "/").starts_with(prefix);
      });
      call = [&] { return core_->Delete(scope, true).status(); };
    } else if (snapshot == model_.snapshots.end()) {
      ModelState held;
      held.Copy(model_.now, prefix);
      if (!held.tensors.empty()) after.snapshots[tag] = {scope, held};
      call = [&] { return core_->CreateSnapshot(scope, tag).status(); };
    } else if (choice < 4) {
      after.snapshots.erase(tag);
      call = [&] { return core_->DeleteSnapshot(snapshot->second.first, tag); };
    } else {
      ModelState held;
      if (prefix.starts_with(snapshot->second.first + "/"))
        held.Copy(snapshot->second.second, prefix);
      if (!held.tensors.empty()) after.now.Copy(held, prefix);
      call = [&] { return core_->Restore(scope, tag).status(); };
    }
    const absl::Status status = WithFault(call);
    ASSERT_TRUE(status.ok() || absl::IsNotFound(status) || absl::IsUnavailable(status)) << status;
    if (absl::IsUnavailable(status) && MatchesAll(model_)) return;
    model_ = std::move(after);
    ASSERT_TRUE(MatchesAll(model_)) << status;
  }

  // Batches that are not durable yet show too, unless their stream has broken.
  void CheckOne() {
    const std::string& name = Pick(kModelNames);
    if (!stream_ || other_ != nullptr) Settle();
    WithFault([&] { return core_->Get(name).status(); }).IgnoreError();
    ASSERT_TRUE(Matches(model_.now, name, "", /*with_value=*/false)) << name;
  }

  bool Matches(const ModelState& state, const std::string& name, const std::string& tag,
               bool with_value) {
    const absl::StatusOr<Stats> stats = core_->Get(name, {{.histogram = true}, tag});
    const auto found = state.tensors.find(name);
    if (found == state.tensors.end()) return absl::IsNotFound(stats.status());
    if (!stats.ok() || !found->second.Matches(SettingsOfName(name).window, *stats)) return false;
    if (!with_value) return true;
    const absl::StatusOr<Tensor> value = core_->Value(name, tag);
    return found->second.kept ==
           (value.ok() ? std::optional(value->values<float>()[0]) : std::nullopt);
  }

  bool MatchesAll(const Model& model) {
    bool matches = Must(core_->ListKeys("", "", 99)).size() == model.now.tensors.size() &&
                   Must(CountSnapshots(core_->store())) == std::ssize(model.snapshots);
    for (const std::string& name : kModelNames) {
      matches = matches && Matches(model.now, name, "", /*with_value=*/true);
      for (const auto& [tag, snapshot] : model.snapshots)
        matches = matches && Matches(snapshot.second, name, tag, /*with_value=*/true);
    }
    for (const std::string& scope : kModelScopes) {
      for (int key = 0; key < 12; ++key) {
        const MergeRepeat found =
            Must(FindMerge(core_->store(), {scope + "/", std::to_string(key)}));
        matches = matches && (found == MergeRepeat::kKey) ==
                                 model.now.merge_keys.contains(fmt::format("{}/ {}", scope, key));
      }
    }
    return matches;
  }

  std::mt19937 random_{13};
  Model model_;
  std::unique_ptr<BlockingCore> other_;
  std::optional<TestStream> stream_;
  std::deque<v1::StreamRequest> unacknowledged_;
  int64_t sequence_ = 0;
  int fault_count_ = 0;
};

INSTANTIATE_FOR_EVERY_STORE(ModelTest);

TEST_P(ModelTest, EveryAnswerIsTheModelsAndNothingIsLeftBehind) {
  const char* wanted = std::getenv("CALIBRANT_TEST_FAULTS");
  for (int step = 0; fault_count_ < (wanted != nullptr ? std::stoi(wanted) : 200); ++step) {
    Step();
    ASSERT_FALSE(HasFailure()) << "at step " << step;
  }
  Settle();
  now_ = now_.load() + std::chrono::hours(1);  // Which gives up what failed restores have staged.
  core_->SweepAll();
  ASSERT_TRUE(MatchesAll(model_));
  for (const char* scope : {"a", "c"}) core_->Delete(scope, true).IgnoreError();
  core_->SweepAll();
  EXPECT_EQ(core_->CountRows(), 0);
}

}  // namespace
}  // namespace calibrant
