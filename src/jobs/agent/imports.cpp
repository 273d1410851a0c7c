#include "jobs/agent/imports.hpp"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>

// NOLINTBEGIN(performance-no-int-to-ptr): ELF tables hold addresses as numbers.
namespace fullwarp::jobs::agent {
namespace {

struct LoadedObject {
  std::uintptr_t base = 0;
  const Elf64_Dyn* dynamic = nullptr;
  /// The pages that the loader made read-only once it had filled them in.
  std::uintptr_t read_only_from = 0, read_only_to = 0;

  [[nodiscard]] std::uintptr_t value(Elf64_Sxword tag) const {
    for (const Elf64_Dyn* entry = dynamic; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == tag) return entry->d_un.d_val;
    }
    return 0;
  }

  /// glibc has added the base already, except where the section is read-only.
  template <class Entry>
  [[nodiscard]] const Entry* table(Elf64_Sxword tag) const {
    const std::uintptr_t address = value(tag);
    return reinterpret_cast<const Entry*>(address != 0 && address < base ? address + base : address);
  }
};

std::uintptr_t page_of(std::uintptr_t address) {
  return address & ~(static_cast<std::uintptr_t>(::getpagesize()) - 1);
}

void overwrite(const LoadedObject& object, std::uintptr_t slot, void* target) {
  const bool is_read_only = slot >= object.read_only_from && slot < object.read_only_to;
  void* page = reinterpret_cast<void*>(page_of(slot));
  if (is_read_only && ::mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
  *reinterpret_cast<void**>(slot) = target;
  if (is_read_only) ::mprotect(page, 1, PROT_READ);
}

int redirect_in(dl_phdr_info* info, std::size_t /*size*/, void* argument) {
  const auto& redirections = *static_cast<std::span<const Redirection>*>(argument);
  LoadedObject object{.base = info->dlpi_addr};
  for (const Elf64_Phdr& segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    const std::uintptr_t start = object.base + segment.p_vaddr;
    if (segment.p_type == PT_DYNAMIC) object.dynamic = reinterpret_cast<const Elf64_Dyn*>(start);
    if (segment.p_type == PT_GNU_RELRO) {
      object.read_only_from = page_of(start);
      object.read_only_to = page_of(start + segment.p_memsz);
    }
  }
  if (object.dynamic == nullptr || object.value(DT_PLTREL) != DT_RELA) return 0;
  const auto* symbols = object.table<Elf64_Sym>(DT_SYMTAB);
  const auto* names = object.table<char>(DT_STRTAB);
  const std::span calls(object.table<Elf64_Rela>(DT_JMPREL), object.value(DT_PLTRELSZ) / sizeof(Elf64_Rela));
  for (const Elf64_Rela& call : calls) {
    const Elf64_Sym& symbol = symbols[ELF64_R_SYM(call.r_info)];
    if (symbol.st_shndx != SHN_UNDEF) continue;
    const auto found = std::ranges::find(redirections, names + symbol.st_name, &Redirection::symbol);
    if (found != redirections.end()) overwrite(object, object.base + call.r_offset, found->target);
  }
  return 0;
}

}  // namespace

void redirect_imports(std::span<const Redirection> redirections) {
  ::dl_iterate_phdr(redirect_in, &redirections);
}

}  // namespace fullwarp::jobs::agent
// NOLINTEND(performance-no-int-to-ptr)
