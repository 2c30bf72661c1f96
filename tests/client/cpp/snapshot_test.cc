#include "tests/client/cpp/server_fixture.h"

namespace calibrant {
namespace {

using testing::ElementsAre;
using testing::Field;
using testing::IsEmpty;

class SnapshotTest : public ServerTest {
 protected:
  std::optional<double> Drift() const { return Must(net_.Compare("v1")).at(0).drift; }

  Client net_ = client_.Scope("net");
};

TEST_F(SnapshotTest, FreezesAScopeForReadsAndQuantizing) {
  Observe("net/a/x", {0, 3}, {},
          {.settings = Settings{.keep_last = true, .recipe = Recipe{.method = Method::kMinMax}}});
  Observe("net2/x", {1});
  EXPECT_EQ(Must(net_.CreateSnapshot("v1")).tensor_count, 1);
  Observe("net/a/x", {100});
  Observe("net/newer", {1});
  Restart();

  EXPECT_EQ(Must(client_.Get("net/a/x:0", {.snapshot = "v1"})).max, 3);
  EXPECT_THAT(Must(net_.Scope("a").List({.snapshot = "v1"})), ElementsAre(Field(&Stats::count, 2)));
  EXPECT_THAT(FloatsOf(Must(net_.Value("a/x", "v1"))), ElementsAre(0, 3));
  const Floats x = {50};
  EXPECT_THAT(FloatsOf(Must(net_.Quantize("a/x", TensorView::Of(x), {.snapshot = "v1"})).values),
              ElementsAre(3));
  EXPECT_THAT(
      Must(net_.Gradient("a/x", TensorView::Of(x), TensorView::Of(x), {.snapshot = "v1"})).max,
      ElementsAre(50));
  EXPECT_EQ(Get("net/a/x").count, 3);
  EXPECT_TRUE(FailsWith(net_.Get("newer", {.snapshot = "v1"}), kNotFound, "not in snapshot v1"));
  EXPECT_TRUE(FailsWith(client_.Get("net2/x", {.snapshot = "v1"}), kNotFound, "no snapshot v1"));
}

TEST_F(SnapshotTest, NestedScopesCannotShareATag) {
  EXPECT_TRUE(FailsWith(net_.CreateSnapshot("v1"), kNotFound, "no tensors"));
  Observe("net/é/x", {1});
  ASSERT_OK(net_.CreateSnapshot("v1"));
  EXPECT_TRUE(FailsWith(net_.CreateSnapshot("v1"), kAlreadyExists, "snapshot v1 of scope net"));
  Observe("net/é/x", {2});
  EXPECT_TRUE(FailsWith(net_.Scope("é").CreateSnapshot("v1"), kAlreadyExists, "in scope 'net'"));
  EXPECT_TRUE(FailsWith(client_.CreateSnapshot("v1"), kAlreadyExists, "in scope 'net'"));
  Observe("net2/x", {1});
  ASSERT_OK(client_.Scope("net2").CreateSnapshot("v1"));
  ASSERT_OK(net_.CreateSnapshot("a later one"));
  EXPECT_THAT(Must(net_.Snapshots()),
              ElementsAre(Field(&Snapshot::tag, "v1"), Field(&Snapshot::tag, "a later one")));
  EXPECT_EQ(Must(net_.Get("é/x", {.snapshot = "a later one"})).count, 2);
  ASSERT_OK(net_.DeleteSnapshot("a later one"));
  EXPECT_EQ(net_.Get("é/x", {.snapshot = "a later one"}).status().code(), kNotFound);
  EXPECT_EQ(Must(net_.Get("é/x", {.snapshot = "v1"})).count, 1);
  EXPECT_EQ(net_.Scope("é").DeleteSnapshot("v1").code(), kNotFound);

  ASSERT_OK(net_.Delete("é/x"));
  EXPECT_OK(net_.Get("é/x", {.snapshot = "v1"}));
  EXPECT_EQ(Must(client_.Delete("net", /*recursive=*/true)), 0);
  EXPECT_THAT(Must(net_.Snapshots()), IsEmpty());
}

TEST_F(SnapshotTest, RestoreRollsStepsBack) {
  ASSERT_OK(net_.Declare("x", {.window = WindowSpec::Last(1)}));
  Observe("net/x", {1}, {}, {.step = 10});
  Observe("other", {1});
  ASSERT_OK(net_.CreateSnapshot("v1"));
  Observe("net/x", {2}, {}, {.step = 20});
  Observe("net/newer", {1});
  Observe("other", {1});
  EXPECT_EQ(Must(net_.Restore("v1")), 1);
  EXPECT_THAT(Must(net_.List()), ElementsAre(Field(&Stats::last_step, 10)));
  Observe("net/x", {3}, {}, {.step = 11});
  EXPECT_EQ(Get("net/x").max, 3);
  EXPECT_EQ(Get("other").count, 2);
  EXPECT_TRUE(FailsWith(net_.Restore("v2"), kNotFound, "no snapshot v2"));
  Observe("net/head/x", {1});
  EXPECT_TRUE(FailsWith(net_.Scope("head").Restore("v1"), kNotFound, "holds none"));
  EXPECT_EQ(Get("net/head/x").count, 1);
}

TEST_F(SnapshotTest, RestoreRollsIncidentsBack) {
  Observe("net/x", {1});
  Must(net_.CreateSnapshot("v1"));
  Observe("net/y", {NAN}, {}, {.step = 7});
  Observe("net/x", {NAN, INFINITY}, {}, {.step = 8});
  const Incident first = Must(net_.Incidents()).at(0);
  EXPECT_EQ(std::tuple(first.kind, first.name, first.step, first.affected_count, first.last_step),
            std::tuple(IncidentKind::kNonFinite, "net/y", 7, 1, 8));
  Must(net_.Restore("v1"));
  EXPECT_THAT(Must(net_.Incidents()), IsEmpty());
}

TEST_F(SnapshotTest, DriftComparesWithTheDataSince) {
  Observe("net/x", {1, 2, 3, 4});
  ASSERT_OK(net_.CreateSnapshot("v1"));
  EXPECT_EQ(Drift(), std::nullopt);
  Observe("net/x", {3, 4, 5, 6});
  EXPECT_EQ(Drift(), 0.5);
  ASSERT_OK(net_.Delete("x"));
  Observe("net/x", {4, 9});
  EXPECT_EQ(Drift(), 0.75);
  EXPECT_TRUE(FailsWith(net_.Compare("v2"), kNotFound, "no snapshot v2"));
}

TEST_F(SnapshotTest, DriftComparesWithTheWindowWhereThereIsOne) {
  ASSERT_OK(net_.Declare("x", {.window = WindowSpec::Last(2)}));
  Observe("net/x", {1, 2});
  ASSERT_OK(net_.CreateSnapshot("v1"));
  EXPECT_EQ(Drift(), 0);
  Observe("net/x", {8, 9});
  EXPECT_EQ(Drift(), 0.5);
}

}  // namespace
}  // namespace calibrant
