# For building without root: `conda env create -f environment.yml`, `conda activate fullwarp`, `make run`.
name: fullwarp
channels: [conda-forge]
dependencies:
  - cxx-compiler
  - gxx 13.*
  - make
  - cmake >=3.25
  - ninja
  - ccache
  - python >=3.10
  - cli11 >=2.1,<2.4
  - fmt >=9,<11
  - libboost-headers >=1.81
  - libevent
  - libhwy >=1.0.3,<1.2
  - libnghttp2
  - libsqlite
  - nlohmann_json
  - openssl
  - pugixml
  - tomlplusplus
  - xxhash
