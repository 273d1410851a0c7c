# A thin front for the CMake presets. docs/building.md says what each target does.
VENV := .toolchain/venv
CONFIGURE = cmake $(if $(NVCC),-DFULLWARP_CUDA=ON -DCMAKE_CUDA_COMPILER=$(NVCC),-DFULLWARP_CUDA=OFF) $(CMAKE_FLAGS)
# Expanded once, and only when a recipe needs it: after `deps` has installed a host compiler.
NVCC = $(eval NVCC := $$(shell bash scripts/choose-cuda.sh --fetch))$(NVCC)

.PHONY: build run test deps lint install package clean

build: deps
	$(CONFIGURE) --preset default
	cmake --build --preset default

run: build
	build/fullwarp survey $(ARGS)

test:
	bash scripts/install-packages.sh build test
	bash scripts/make-venv.sh $(VENV) requirements-dev.txt
	$(MAKE) --no-print-directory run-tests

.PHONY: run-tests
run-tests:
	$(CONFIGURE) --preset test
	cmake --build --preset test
	ctest --preset test --parallel 2
	$(VENV)/bin/python -m pytest --numprocesses 3 --dist worksteal -m 'not alone'
	$(VENV)/bin/python -m pytest -m alone

install: build
	cmake --install build --strip $(if $(PREFIX),--prefix $(PREFIX))

package: build
	bash scripts/install-packages.sh package
	cpack --config build/CPackConfig.cmake -B dist
	bash scripts/build-wheel.sh dist

deps:
	bash scripts/install-packages.sh build

lint:
	bash scripts/install-packages.sh lint
	bash scripts/lint.sh

clean:
	rm -rf build build-*/ dist
