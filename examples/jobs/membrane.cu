// Usage: membrane [LOADS [PULL_LAUNCHES [SOLVES]]]. The sag of a membrane under one load after another.
// Each load has two phases: long, wide kernels sum the pull of many sources, and then conjugate gradients
// solve for the sag, in tiny kernels that wait for a sum to be copied back.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "common.cuh"

constexpr int kSide = 1024, kNodes = kSide * kSide;
constexpr int kThreads = 256;
constexpr int kSourcesPerLaunch = 4096;
constexpr int kCoarseSide = 256, kUnknowns = kCoarseSide * kCoarseSide, kParts = kUnknowns / kThreads;
constexpr int kIterationsPerSolve = 500;

__global__ void add_pull(const float* sources, float* pull) {
  __shared__ float2 tile[kThreads];
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const float x = static_cast<float>(i % kSide) / kSide, y = static_cast<float>(i / kSide) / kSide;
  float sum = 0;
  for (int first = 0; first < kSourcesPerLaunch; first += kThreads) {
    __syncthreads();
    tile[threadIdx.x] = reinterpret_cast<const float2*>(sources)[first + threadIdx.x];
    __syncthreads();
    for (const float2& source : tile)
      sum += rsqrtf((source.x - x) * (source.x - x) + (source.y - y) * (source.y - y) + 0.01F);
  }
  pull[i] += sum;
}

__device__ void sum_block(double value, double* parts) {
  __shared__ double values[kThreads];
  values[threadIdx.x] = value;
  for (int half = kThreads / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) values[threadIdx.x] += values[threadIdx.x + half];
  }
  if (threadIdx.x == 0) parts[blockIdx.x] = values[0];
}

__device__ double stiffness_times(const double* v, int i) {
  const int x = i % kCoarseSide, y = i / kCoarseSide;
  return 4 * v[i] - (x > 0 ? v[i - 1] : 0) - (x + 1 < kCoarseSide ? v[i + 1] : 0) -
         (y > 0 ? v[i - kCoarseSide] : 0) - (y + 1 < kCoarseSide ? v[i + kCoarseSide] : 0);
}

__global__ void restart(const float* pull, double scale, double* sag, double* residual, double* direction,
                        double* parts) {
  constexpr int kStride = kSide / kCoarseSide;
  const int i = blockIdx.x * kThreads + threadIdx.x;
  const double load = scale * pull[i / kCoarseSide * kStride * kSide + i % kCoarseSide * kStride];
  sag[i] = 0;
  residual[i] = direction[i] = load;
  sum_block(load * load, parts);
}

__global__ void apply_stiffness(const double* direction, double* force, double* parts) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  force[i] = stiffness_times(direction, i);
  sum_block(force[i] * direction[i], parts);
}

__global__ void descend(double step, const double* direction, const double* force, double* sag,
                        double* residual, double* parts) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  sag[i] += step * direction[i];
  residual[i] -= step * force[i];
  sum_block(residual[i] * residual[i], parts);
}

__global__ void turn(double kept, const double* residual, double* direction) {
  const int i = blockIdx.x * kThreads + threadIdx.x;
  direction[i] = residual[i] + kept * direction[i];
}

struct Solver {
  DeviceArray<double> sag{kUnknowns}, residual{kUnknowns}, direction{kUnknowns}, force{kUnknowns};
  DeviceArray<double> parts{kParts};

  double sum() const {
    const std::vector<double> values = parts.to_host();
    return std::accumulate(values.begin(), values.end(), 0.0);
  }

  /// Gives the residual that is left, over the first.
  double solve(const float* pull, double scale) const {
    restart<<<kParts, kThreads>>>(pull, scale, sag.data(), residual.data(), direction.data(), parts.data());
    const double first = sum();
    double square = first;
    for (int iteration = 0; iteration < kIterationsPerSolve; ++iteration) {
      apply_stiffness<<<kParts, kThreads>>>(direction.data(), force.data(), parts.data());
      descend<<<kParts, kThreads>>>(square / sum(), direction.data(), force.data(), sag.data(),
                                    residual.data(), parts.data());
      const double next = sum();
      turn<<<kParts, kThreads>>>(next / square, residual.data(), direction.data());
      square = next;
    }
    return std::sqrt(square / first);
  }
};

int main(int argc, char** argv) {
  const int loads = argument(argc, argv, 1, 2);
  const int launches = argument(argc, argv, 2, 1000);
  const int solves = argument(argc, argv, 3, 100);
  Uniform uniform;
  const Solver solver;
  bool converged = true;
  for (int load = 0; load < loads; ++load) {
    const DeviceArray<float> sources(uniform.many(std::size_t{2} * kSourcesPerLaunch * launches, 0, 1));
    const DeviceArray<float> pull(std::vector<float>(kNodes, 0));
    for (int launch = 0; launch < launches; ++launch)
      add_pull<<<kNodes / kThreads, kThreads>>>(sources.data() + 2 * kSourcesPerLaunch * launch, pull.data());

    // The load is put on a little at a time.
    for (int solve = 1; solve <= solves; ++solve)
      converged &= solver.solve(pull.data(), 1e-4 * solve / solves / launches / kSourcesPerLaunch) < 1e-3;
    const std::vector<double> sag = solver.sag.to_host();
    std::printf("load %d: deepest sag %.17g\n", load + 1, *std::max_element(sag.begin(), sag.end()));
  }
  return converged ? 0 : 1;
}
