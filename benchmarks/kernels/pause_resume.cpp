#include <benchmark/benchmark.h>

static void pause_resume(benchmark::State &state) {
    for (auto _ : state) {
        state.PauseTiming();
        state.ResumeTiming();
    }
}
BENCHMARK(pause_resume)->Iterations(500000)->UseRealTime();
BENCHMARK_MAIN();
