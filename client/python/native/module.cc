// calibrant._native: the kernels, and the rules that the server applies too.
// calibrant/_native.pyi describes each function.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "client/python/native/conversions.h"
#include "client/python/native/cuda.h"
#include "client/python/native/fake_quantize.h"
#include "client/python/native/stats.h"
#include "common/name.h"
#include "kernels/base/status.h"
#include "kernels/ranges/conventions.h"
#include "kernels/summary/encoding.h"

namespace calibrant::python {
namespace {

// Less work than this takes less time than getting the GIL back can.
constexpr int64_t kLeastBytesWithoutGil = 32 << 10;

template <typename Work>
auto WithoutGilIfLarge(int64_t bytes, const Work& work) {
  return bytes >= kLeastBytesWithoutGil ? WithoutGil(work) : work();
}

std::string_view TextOf(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

// Lone surrogates come through, for the checks to refuse.
std::string TextOf(const nb::str& text) {
  PyObject* bytes = PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass");
  if (bytes == nullptr) throw nb::python_error();
  return std::string(TextOf(nb::steal<nb::bytes>(bytes)));
}

nb::bytes ReadElements(const Elements& elements, int dtype, int64_t first, int64_t count,
                       const nb::bytes& prefix) {
  const TensorView view = ViewOf(elements, dtype);
  if (first < 0 || count < 0 || count > static_cast<int64_t>(elements.size()) - first)
    throw nb::index_error("the elements lie outside the array");
  const int64_t size = count * SizeOf(view.dtype);
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, size + std::ssize(TextOf(prefix)));
  if (bytes == nullptr) throw nb::python_error();
  char* out = PyBytes_AsString(bytes);
  std::memcpy(out, prefix.data(), prefix.size());
  out += prefix.size();
  WithoutGilIfLarge(size, [&] { view.CopyTo(first, count, out); });
  return nb::steal<nb::bytes>(bytes);
}

Summary Summarize(const Accumulator& accumulator, const Elements& elements, int dtype,
                  const std::optional<Elements>& mask, nb::handle selection) {
  BatchView batch =
      BatchOf(ViewOf(elements, dtype),
              mask ? std::optional(ViewOf(*mask, static_cast<int>(DType::kBool))) : std::nullopt,
              selection);
  return ValueOf(WithoutGilIfLarge(static_cast<int64_t>(elements.nbytes()),
                                   [&] { return accumulator.Summarize(std::move(batch)); }));
}

// Waits for the GPUs, if any hold a part of it.
const Summary& Collected(const Accumulator& accumulator) {
  if (accumulator.uses_gpus()) Check(WithoutGil([&] { return accumulator.Collect(); }));
  return accumulator.summary();
}

nb::bytes Encoded(const Summary& summary) {
  const std::string data = EncodeClientSummary(summary);
  return nb::bytes(data.data(), data.size());
}

std::vector<std::tuple<float, float, float, float>> Grids(
    nb::handle recipe, const std::vector<std::tuple<float, float>>& ranges) {
  const Recipe chosen = RecipeOf(recipe);
  std::vector<std::tuple<float, float, float, float>> grids;
  for (const auto& [min, max] : ranges) {
    const Grid grid = QuantizerOf(chosen, {min, max}).grid;
    grids.emplace_back(grid.lo, grid.hi, grid.scale, grid.extra);
  }
  return grids;
}

void DefineChecks(nb::module_& module) {
  module.def("printable", [](const nb::str& text) { return Printable(TextOf(text)); });
  module.def("check_name", [](const nb::str& name) { Check(ValidateName(TextOf(name))); });
  module.def("check_scope", [](const nb::str& scope) { Check(PrefixOf(TextOf(scope)).status()); });
  module.def("check_tag", [](const nb::str& tag) { Check(ValidateTag(TextOf(tag))); });
  module.def("check_text", [](const nb::str& text) { Check(ValidateText(TextOf(text))); });
  module.def("matches", [](const nb::str& name, const nb::str& pattern) {
    return Matches(TextOf(name), TextOf(pattern));
  });
  module.def("nearest_names", [](const std::string& name, const std::vector<std::string>& all) {
    return NearestNames(name, all);
  });
  module.def("check_recipe", [](nb::handle recipe) { RecipeOf(recipe); });
  module.def("check_settings", [](nb::handle settings) { SettingsOf(settings); });
  module.def("check_description", [](nb::handle description) { DescriptionOf(description); });
  module.def("check_agrees", [](nb::handle existing, nb::handle newer) {
    Check(DescriptionOf(existing).CheckAgrees(DescriptionOf(newer)));
  });
  module.def("check_tracks_like", [](nb::handle existing, nb::handle wanted) {
    Check(SettingsOf(existing).CheckTracksLike(SettingsOf(wanted)));
  });
}

void DefineSummaries(nb::module_& module) {
  module.attr("LEAST_SUMMARIZED_BYTES") = kLeastSummarizedBytes;
  nb::class_<Summary>(module, "Summary")
      .def_static("decode",
                  [](const nb::bytes& data) {
                    return data.size() == 0 ? Summary() : ValueOf(DecodeSummary(TextOf(data)));
                  })
      .def("encoded", Encoded);
  nb::class_<Accumulator>(module, "Accumulator")
      .def("__init__", [](Accumulator* self,
                          nb::handle settings) { new (self) Accumulator(SettingsOf(settings)); })
      .def("summarize", Summarize, nb::arg("elements"), nb::arg("dtype"), nb::arg("mask").none(),
           nb::arg("selection"))
      .def(
          "is_worth_summarizing",
          [](const Accumulator& self, const Shape& shape, int dtype, std::optional<int> axis) {
            return IsWorthSummarizing(shape, static_cast<DType>(dtype), axis, self.settings());
          },
          nb::arg("shape"), nb::arg("dtype"), nb::arg("axis").none())
      .def(
          "usual_summary_bytes",
          [](const Accumulator& self, const Shape& shape, std::optional<int> axis) {
            return UsualSummaryBytes(shape, axis, self.settings());
          },
          nb::arg("shape"), nb::arg("axis").none())
      .def("check_add",
           [](const Accumulator& self, const Summary& summary) { Check(self.CheckAdd(summary)); })
      .def("add", [](Accumulator& self, const Summary& summary) { Check(self.Add(summary)); })
      .def("add_on_gpu",
           [](Accumulator& self, const CudaBatchView& batch) {
             Check(WithoutGil([&] { return self.Add(batch); }));
           })
      .def("start_collecting",
           [](const Accumulator& self) {
             if (self.uses_gpus()) WithoutGil([&] { self.StartCollecting(); });
           })
      .def("clear",
           [](Accumulator& self) {
             Check(self.uses_gpus() ? WithoutGil([&] { return self.Clear(); }) : self.Clear());
           })
      .def("summary", [](const Accumulator& self) { return Summary(Collected(self)); })
      .def("count", [](const Accumulator& self) { return Collected(self).Total().count; })
      .def("encoded", [](const Accumulator& self) { return Encoded(Collected(self)); });
}

}  // namespace
}  // namespace calibrant::python

NB_MODULE(_native, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = calibrant::python;
  // A daemon thread may hold objects when the interpreter ends.
  nanobind::set_leak_warnings(false);
  python::DefineChecks(module);
  python::DefineSummaries(module);
  python::DefineStats(module);
  python::DefineCuda(module);
  python::DefineFakeQuantize(module);
  module.def("read", python::ReadElements);
  module.def("grids", python::Grids);
}
