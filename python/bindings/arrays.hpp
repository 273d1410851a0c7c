#pragma once

#include <nanobind/ndarray.h>

#include <string_view>

#include "bindings/bindings.hpp"
#include "fullwarp/tensor/view.hpp"

namespace fullwarp::python {

/// Anything that speaks DLPack or the buffer protocol, or a DLPack capsule.
using Array = nb::ndarray<nb::ro>;
using WritableArray = nb::ndarray<>;
/// What any framework's `from_dlpack` takes.
using ExportedArray = nb::ndarray<nb::array_api>;

/// Throws `Unsupported` for a dtype or a device that we lack.
[[nodiscard]] ConstTensorView view_of(const Array& array, std::string_view name);
[[nodiscard]] TensorView view_of(const WritableArray& array, std::string_view name);
[[nodiscard]] ConstTensorView view_of_any_dtype(const Array& array, std::string_view name);

/// `owner` keeps the memory alive; with None, the caller must.
[[nodiscard]] ExportedArray export_view(const TensorView& view, nb::handle owner);

/// From DLPack's type and index.
[[nodiscard]] Device device_of(int type, int index, std::string_view name);

}  // namespace fullwarp::python
