#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>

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
  Device device;
};

struct ReaderHandle {
  /// Null once it is closed.
  std::shared_ptr<link::Reader> reader;
  Device device;
};

/// A message as Python sees it. Its tensors become objects only when they are asked for.
struct MessageHandle {
  link::Message message;
  nb::object tensors{}, data{};

  const nb::object& tensors_by_name() {
    if (!tensors.is_valid()) tensors = to_dict(std::move(message.tensors));
    return tensors;
  }

  nb::object at(const nb::str& name) {
    if (!tensors.is_valid()) {
      const auto found =
          std::ranges::find(message.tensors, nb::cast<std::string_view>(name), &link::NamedTensor::name);
      if (found != message.tensors.end()) return nb::cast(found->tensor, nb::rv_policy::copy);
    }
    return tensors_by_name()[name];
  }

  void release() {
    tensors = nb::dict();
    message = {.sequence = message.sequence};
  }
};

/// Plain arguments skip the Python function of that name, which knows each framework's.
nb::object normalized(const char* function, auto... arguments) {
  return nb::module_::import_("fullwarp.link._arguments").attr(function)(arguments...);
}

Stream stream_of(nb::handle stream, Device device) {
  if (stream.is_none() && !device.is_cuda()) return nullptr;
  return stream_from(nb::cast<std::uintptr_t>(
      normalized("stream_handle", stream, device.is_cuda() ? nb::cast(device.index) : nb::none())));
}

Extents extents_of(nb::handle shape) {
  const nb::tuple sizes = nb::isinstance<nb::tuple>(shape) ? nb::borrow<nb::tuple>(shape)
                                                           : nb::tuple(normalized("shape_of", shape));
  std::array<std::int64_t, Extents::kMaxRank + 1> values{};
  const std::size_t rank = std::min(sizes.size(), values.size());
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (!nb::try_cast(sizes[axis], values.at(axis))) throw nb::type_error("a shape's sizes must be integers");
  }
  return Extents(std::span(values).first(rank));
}

link::Tensor borrow(const PublisherHandle& self, nb::handle shape, nb::handle dtype, nb::handle stream,
                    TimeoutSeconds timeout) {
  const nb::object name =
      nb::isinstance<nb::str>(dtype) ? nb::borrow(dtype) : normalized("dtype_name", dtype);
  const DType type = DType::named(nb::cast<std::string_view>(name));
  const Extents extents = extents_of(shape);
  Stream handle = stream_of(stream, self.device);
  const WithoutGil unlocked;
  return self.publisher->borrow(type, extents, handle, timeout_from(timeout));
}

bool has_only_our_tensors(nb::handle tensors) {
  if (!nb::isinstance<nb::dict>(tensors)) return false;
  // NOLINTNEXTLINE(readability-use-anyofallof): a dict is no range.
  for (const auto& [name, tensor] : nb::borrow<nb::dict>(tensors)) {
    if (!nb::isinstance<link::Tensor>(tensor)) return false;
  }
  return true;
}

void publish(const PublisherHandle& self, nb::handle tensors, nb::handle data, nb::handle stream,
             TimeoutSeconds timeout) {
  Stream handle = stream_of(stream, self.device);
  const nb::object arrays =
      has_only_our_tensors(tensors)
          ? nb::borrow(tensors)
          : normalized("all_to_core", tensors, reinterpret_cast<std::uintptr_t>(handle),
                       self.device.is_cuda() ? nb::cast(self.device.index) : nb::none());
  const std::vector<link::NamedTensor> named = tensors_from(nb::borrow<nb::dict>(arrays));
  std::optional<HeldBytes> held;
  if (!data.is_none()) held.emplace(data);
  const WithoutGil unlocked;
  self.publisher->publish(named, held ? held->bytes() : link::Bytes(), handle, timeout_from(timeout));
}

nb::object receive(const ReaderHandle& self, nb::handle stream, TimeoutSeconds timeout) {
  // Another thread may close it meanwhile.
  const std::shared_ptr<link::Reader> reader = self.reader;
  if (!reader) return nb::none();
  Stream handle = stream_of(stream, self.device);
  std::optional<link::Message> message;
  {
    const WithoutGil unlocked;
    message = reader->receive(handle, timeout_from(timeout));
  }
  if (!message) return nb::none();
  nb::bytes data(message->bytes.data(), message->bytes.size());
  return nb::cast(MessageHandle{.message = std::move(*message), .data = std::move(data)});
}

void end_reader(ReaderHandle& self, void (link::Reader::*end)()) {
  const std::shared_ptr<link::Reader> reader = std::move(self.reader);
  const WithoutGil unlocked;
  if (reader) ((*reader).*end)();
}

void bind_message(nb::module_& module) {
  nb::class_<MessageHandle>(
      module, "Message",
      "It is released when it and every view of its tensors are gone, and its streams have done their work.")
      .def_prop_ro("sequence", [](const MessageHandle& self) { return self.message.sequence; })
      .def_prop_ro("tensors", &MessageHandle::tensors_by_name)
      .def_ro("data", &MessageHandle::data)
      .def("__getitem__", &MessageHandle::at)
      .def("__contains__",
           [](MessageHandle& self, nb::handle name) {
             return nb::borrow<nb::dict>(self.tensors_by_name()).contains(name);
           })
      .def("release", &MessageHandle::release,
           "Lets go of its tensors. Views that were taken of them stay valid, and hold it until they go.")
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](MessageHandle& self, const nb::args&) { self.release(); })
      .def("__repr__", [](MessageHandle& self) {
        return nb::str("Message({}, {}, {} bytes)")
            .format(self.message.sequence, self.tensors_by_name(), nb::len(self.data));
      });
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
            new (self) PublisherHandle{make_unlocked<link::Publisher>(name, options), options.device};
          },
          nb::arg("name"), nb::arg("device"), nb::arg("is_queue"), nb::arg("size"),
          nb::arg("max_size").none(), nb::arg("depth"), nb::arg("shared_writes"))
      .def(
          "_wait_for_readers",
          [](const PublisherHandle& self, std::size_t count, TimeoutSeconds timeout) {
            self.publisher->wait_for_readers(count, timeout_from(timeout));
          },
          nb::arg("count"), nb::arg("timeout").none(), unlocked)
      .def("borrow", &borrow, nb::arg("shape"), nb::arg("dtype") = "float32", nb::kw_only(),
           nb::arg("stream") = nb::none(), nb::arg("timeout") = nb::none(),
           "A tensor with room in the channel's pool, to fill and publish. It waits while the pool is full.")
      .def("publish", &publish, nb::arg("tensors") = nb::none(), nb::arg("data") = nb::none(), nb::kw_only(),
           nb::arg("stream") = nb::none(), nb::arg("timeout") = nb::none(),
           "Waits for a reader and for room. Readers get the tensors' values as of this call.")
      .def(
          "flush",
          [](const PublisherHandle& self, TimeoutSeconds timeout) {
            self.publisher->flush(timeout_from(timeout));
          },
          nb::kw_only(), nb::arg("timeout") = nb::none(), unlocked,
          "Waits until every message has been released.")
      .def(
          "wait_until_received",
          [](const PublisherHandle& self, TimeoutSeconds timeout) {
            self.publisher->wait_until_received(timeout_from(timeout));
          },
          nb::kw_only(), nb::arg("timeout") = nb::none(), unlocked,
          "Waits until every message has been received, though readers may still hold some.")
      .def(
          "status", [](const PublisherHandle& self) { return self.publisher->status(); }, unlocked)
      .def(
          "close", [](const PublisherHandle& self) { self.publisher->close(); }, unlocked,
          "Readers still get all that was published.")
      .def(
          "abort", [](const PublisherHandle& self) { self.publisher->abort(); }, unlocked,
          "The same, but readers then get `PeerLost`.")
      .def("_aborter", [](const PublisherHandle& self) {
        return nb::cpp_function([publisher = self.publisher] { publisher->abort(); },
                                nb::call_guard<WithoutGil>());
      });

  nb::class_<ReaderHandle>(module, "Reader")
      .def(
          "__init__",
          [](ReaderHandle* self, const std::string& name, TimeoutSeconds timeout) {
            const auto reader = make_unlocked<link::Reader>(name, timeout_from(timeout), check_signals);
            new (self) ReaderHandle{reader, reader->device()};
          },
          nb::arg("name"), nb::arg("timeout").none())
      .def_prop_ro("device", [](const ReaderHandle& self) { return name_of(self.device); })
      .def("receive", &receive, nb::kw_only(), nb::arg("stream") = nb::none(),
           nb::arg("timeout") = nb::none(),
           "None at the end. Raises `TimeoutError`, or `PeerLost` if the publisher died.")
      .def(
          "close", [](ReaderHandle& self) { end_reader(self, &link::Reader::close); },
          "Takes no more. Messages that it has received stay valid.")
      .def(
          "abort", [](ReaderHandle& self) { end_reader(self, &link::Reader::abort); },
          "The same, but its last message counts as unfinished, so `fullwarp link send` fails.");
  bind_message(module);
}

}  // namespace fullwarp::python
