#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <mutex>
#include <unordered_map>

#include "base/device_name.hpp"
#include "bindings/link.hpp"
#include "fullwarp/link/pool.hpp"
#include "link/pool/block_owner.hpp"

namespace fullwarp::python {
namespace {

using link::Pool;

/// PyTorch calls an allocator through plain functions, with no pointer of ours. So each pool gets its own.
class TorchAllocators {
 public:
  static constexpr std::size_t kMost = 32;

  static TorchAllocators& instance() {
    // Never destroyed: PyTorch may free its segments while the process exits.
    static TorchAllocators& allocators = *new TorchAllocators;
    return allocators;
  }

  nb::tuple functions_for(const std::shared_ptr<Pool>& pool) {
    static constexpr auto kFunctions = []<std::size_t... Index>(std::index_sequence<Index...>) {
      return std::array{&allocate<Index>...};
    }(std::make_index_sequence<kMost>());
    const std::scoped_lock lock(mutex_);
    auto* place = std::ranges::find(pools_, pool, &std::weak_ptr<Pool>::lock);
    if (place == pools_.end()) place = std::ranges::find_if(pools_, &std::weak_ptr<Pool>::expired);
    if (place == pools_.end())
      throw Unsupported(fmt::format("at most {} pools can serve PyTorch at once", kMost));
    *place = pool;
    return nb::make_tuple(
        reinterpret_cast<std::uintptr_t>(kFunctions[static_cast<std::size_t>(place - pools_.begin())]),
        reinterpret_cast<std::uintptr_t>(&deallocate));
  }

 private:
  /// Null makes PyTorch free its cache and try again, and then raise its own OutOfMemoryError.
  template <std::size_t Index>
  static void* allocate(std::size_t bytes, int device, Stream stream) noexcept {
    TorchAllocators& self = instance();
    try {
      const std::scoped_lock lock(self.mutex_);
      const std::shared_ptr<Pool> pool = self.pools_[Index].lock();
      if (!pool || pool->device() != Device::cuda(device))
        throw InvalidInput("the pool is closed, or is on another GPU");
      link::Block block = pool->allocate(bytes, stream);
      void* address = block.data();
      self.blocks_.emplace(address, std::move(block));
      return address;
    } catch (const OutOfMemory&) {
      return nullptr;
    } catch (const std::exception& error) {
      // PyTorch would call this a lack of memory too.
      static_cast<void>(std::fprintf(stderr, "fullwarp: %s\n", error.what()));
      return nullptr;
    }
  }

  static void deallocate(void* address, std::size_t /*bytes*/, int /*device*/, Stream /*stream*/) noexcept {
    const std::scoped_lock lock(instance().mutex_);
    instance().blocks_.erase(address);
  }

  std::mutex mutex_;
  std::array<std::weak_ptr<Pool>, kMost> pools_;
  std::unordered_map<void*, link::Block> blocks_;
};

/// What a Python pool holds. Closing it does not wait for the garbage collector.
struct PoolHandle {
  std::shared_ptr<Pool> pool;

  [[nodiscard]] std::shared_ptr<Pool> get() const {
    if (!pool) throw InvalidInput("the pool is closed");
    return pool;
  }
};

/// The callback gets a tensor and None, or None and a function that raises the error.
link::Request allocate_async(const PoolHandle& handle, std::int64_t bytes, nb::object callback,
                             std::uintptr_t stream, std::optional<double> timeout) {
  const std::shared_ptr<Pool> pool = handle.get();
  const link::Tensor like{.type = DType::uint8, .device = pool->device(), .shape = {bytes}};
  const auto call = [like, stream, function = share_object(std::move(callback))](
                        link::Block block, const std::exception_ptr& error) {
    const WithGil locked;
    try {
      if (error) {
        (*function)(nb::none(), nb::cpp_function([error] { std::rethrow_exception(error); }));
      } else {
        (*function)(
            link::tensor_in(std::move(block), like.type, like.device, like.shape, stream_from(stream)),
            nb::none());
      }
    } catch (nb::python_error& raised) {
      raised.discard_as_unraisable(*function);
    }
  };
  return pool->allocate_async(like.bytes(), call, stream_from(stream), timeout_from(timeout));
}

}  // namespace

void bind_link_pool(nb::module_& module) {
  using link::PoolStatistics;
  nb::class_<PoolStatistics>(module, "PoolStatistics")
      .def_ro("used_bytes", &PoolStatistics::used_bytes)
      .def_ro("peak_used_bytes", &PoolStatistics::peak_used_bytes)
      .def_ro("reserved_bytes", &PoolStatistics::reserved_bytes)
      .def_ro("max_bytes", &PoolStatistics::max_bytes)
      .def_ro("blocks", &PoolStatistics::blocks)
      .def_ro("allocations", &PoolStatistics::allocations)
      .def_ro("waiting", &PoolStatistics::waiting)
      .def("__repr__", [](const PoolStatistics& s) {
        return fmt::format(
            "PoolStatistics(used_bytes={}, peak_used_bytes={}, reserved_bytes={}, max_bytes={}, blocks={}, "
            "allocations={}, waiting={})",
            s.used_bytes, s.peak_used_bytes, s.reserved_bytes, s.max_bytes, s.blocks, s.allocations,
            s.waiting);
      });
  nb::class_<link::Request>(module, "Request").def("cancel", &link::Request::cancel);

  nb::class_<PoolHandle>(module, "Pool")
      .def("__init__",
           [](PoolHandle* self, const std::string& device, std::size_t initial_bytes, std::size_t max_bytes,
              bool pinned) {
             new (self) PoolHandle{make_unlocked<Pool>(
                 link::PoolOptions{parse_device(device), initial_bytes, max_bytes, pinned})};
           })
      .def("empty",
           [](const PoolHandle& self, const std::vector<std::int64_t>& shape, const std::string& dtype,
              std::uintptr_t stream) {
             return self.get()->empty(DType::named(dtype), Extents(shape), stream_from(stream));
           })
      .def("allocate_async", &allocate_async, nb::arg("size"), nb::arg("callback"), nb::arg("stream"),
           nb::arg("timeout").none())
      .def("statistics", [](const PoolHandle& self) { return self.get()->statistics(); })
      .def("trim",
           [](const PoolHandle& self) {
             const std::shared_ptr<Pool> pool = self.get();
             const WithoutGil unlocked;
             return pool->trim();
           })
      .def("torch_functions",
           [](const PoolHandle& self) { return TorchAllocators::instance().functions_for(self.get()); })
      .def("close", [](PoolHandle& self) { self.pool.reset(); });
}

}  // namespace fullwarp::python
