#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/device_name.hpp"
#include "bindings/link.hpp"
#include "fullwarp/link/channel.hpp"
#include "link/channel/process_failure.hpp"
#include "link/channel/wait_limits.hpp"

namespace fullwarp::python {
namespace {

using TimeoutSeconds = std::optional<double>;

struct PublisherHandle {
  std::shared_ptr<link::Publisher> publisher;
};

struct ReaderHandle {
  std::shared_ptr<link::Reader> reader;
};

void publish(const PublisherHandle& self, const nb::dict& tensors, nb::handle data, std::uintptr_t stream,
             TimeoutSeconds timeout) {
  const std::vector<link::NamedTensor> named = tensors_from(tensors);
  const HeldBytes held(data);
  const WithoutGil unlocked;
  self.publisher->publish(named, held.bytes(), stream_from(stream), timeout_from(timeout));
}

/// The sequence number, the tensors, the bytes, and an empty tensor that holds the message; or None.
nb::object receive(const ReaderHandle& self, std::uintptr_t stream, TimeoutSeconds timeout) {
  std::optional<link::Message> message;
  {
    const WithoutGil unlocked;
    message = self.reader->receive(stream_from(stream), timeout_from(timeout));
  }
  if (!message) return nb::none();
  const nb::dict tensors = to_dict(std::move(message->tensors));
  return nb::make_tuple(message->sequence, tensors, nb::bytes(message->bytes.data(), message->bytes.size()),
                        link::Tensor{.shape = {0}, .owner = message->owner});
}

std::size_t count_python_threads() {
  const WithGil locked;
  return nb::cast<std::size_t>(nb::module_::import_("threading").attr("active_count")());
}

}  // namespace

void bind_link_channel(nb::module_& module) {
  using link::ChannelStatus;
  link::count_threads = count_python_threads;
  // Python sets sys.last_value when it prints an exception that nothing caught.
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(
      [] { link::is_process_failing = nb::hasattr(nb::module_::import_("sys"), "last_value"); }));
  const auto unlocked = nb::call_guard<WithoutGil>();
  nb::class_<ChannelStatus>(module, "ChannelStatus")
      .def_ro("published", &ChannelStatus::published)
      .def_ro("in_flight", &ChannelStatus::in_flight)
      .def_ro("abandoned", &ChannelStatus::abandoned)
      .def_ro("missed", &ChannelStatus::missed)
      .def_ro("pool", &ChannelStatus::pool)
      .def("__repr__",
           [](const ChannelStatus& s) {
             return fmt::format(
                 "ChannelStatus(readers={}, published={}, in_flight={}, abandoned={}, missed={})",
                 s.readers.size(), s.published, s.in_flight, s.abandoned, s.missed);
           })
      .def_prop_ro("readers", [](const ChannelStatus& status) { return status.readers.size(); });

  nb::class_<PublisherHandle>(module, "Publisher")
      .def(
          "__init__",
          [](PublisherHandle* self, const std::string& name, const std::string& device, bool is_queue,
             std::size_t initial_bytes, std::optional<std::size_t> max_bytes, std::size_t depth,
             bool shared_writes) {
            const link::ChannelOptions options{parse_device(device),
                                               is_queue ? link::Delivery::queue : link::Delivery::broadcast,
                                               initial_bytes,
                                               max_bytes,
                                               depth,
                                               check_signals,
                                               shared_writes};
            new (self) PublisherHandle{make_unlocked<link::Publisher>(name, options)};
          },
          nb::arg("name"), nb::arg("device"), nb::arg("is_queue"), nb::arg("size"),
          nb::arg("max_size").none(), nb::arg("depth"), nb::arg("shared_writes"))
      .def(
          "wait_for_readers",
          [](const PublisherHandle& self, std::size_t count, TimeoutSeconds timeout) {
            self.publisher->wait_for_readers(count, timeout_from(timeout));
          },
          nb::arg("count"), nb::arg("timeout").none(), unlocked)
      .def(
          "borrow",
          [](const PublisherHandle& self, const std::vector<std::int64_t>& shape, const std::string& dtype,
             std::uintptr_t stream, TimeoutSeconds timeout) {
            return self.publisher->borrow(DType::named(dtype), Extents(shape), stream_from(stream),
                                          timeout_from(timeout));
          },
          nb::arg("shape"), nb::arg("dtype"), nb::arg("stream"), nb::arg("timeout").none(), unlocked)
      .def("publish", &publish, nb::arg("tensors"), nb::arg("data"), nb::arg("stream"),
           nb::arg("timeout").none())
      .def(
          "flush",
          [](const PublisherHandle& self, TimeoutSeconds timeout) {
            self.publisher->flush(timeout_from(timeout));
          },
          nb::arg("timeout").none(), unlocked)
      .def(
          "wait_until_received",
          [](const PublisherHandle& self, TimeoutSeconds timeout) {
            self.publisher->wait_until_received(timeout_from(timeout));
          },
          nb::arg("timeout").none(), unlocked)
      .def(
          "status", [](const PublisherHandle& self) { return self.publisher->status(); }, unlocked)
      .def(
          "close", [](const PublisherHandle& self) { self.publisher->close(); }, unlocked)
      .def("abort", [](const PublisherHandle& self) { self.publisher->abort(); }, unlocked);

  nb::class_<ReaderHandle>(module, "Reader")
      .def(
          "__init__",
          [](ReaderHandle* self, const std::string& name, TimeoutSeconds timeout) {
            new (self) ReaderHandle{make_unlocked<link::Reader>(name, timeout_from(timeout), check_signals)};
          },
          nb::arg("name"), nb::arg("timeout").none())
      .def_prop_ro("device", [](const ReaderHandle& self) { return name_of(self.reader->device()); })
      .def("receive", &receive, nb::arg("stream"), nb::arg("timeout").none())
      .def(
          "close", [](const ReaderHandle& self) { self.reader->close(); }, unlocked)
      .def("abort", [](const ReaderHandle& self) { self.reader->abort(); }, unlocked);
}

}  // namespace fullwarp::python
