/* Written after the method was fixed, and not used to change it. */
#include <tbb/global_control.h>
#include <tbb/parallel_pipeline.h>

#include <barrier>
#include <future>
#include <vector>

#include "work.h"

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    int threads = atoi(argv[2]), read = 0;
    tbb::global_control control(tbb::global_control::max_allowed_parallelism, threads);
    std::barrier meeting(threads);
    std::vector<std::future<void>> futures;
    pascal_start(1);
    if (IS("pipeline")) {
        auto source = tbb::make_filter<void, int>(tbb::filter_mode::serial_in_order, [&](tbb::flow_control &flow) {
            if (read++ == 128) flow.stop();
            else work(0.25);
            return 0;
        });
        tbb::parallel_pipeline(256, source & tbb::make_filter<int, void>(tbb::filter_mode::parallel, [](int) { work(3); }));
    } else if (IS("async")) { /* the even threads have twice the work of the odd ones, and then the reverse */
        for (int t = 0; t < threads; t++)
            futures.push_back(std::async(std::launch::async, [&, t] {
                for (int step = 0; step < 2; step++) {
                    work((1 + (t + step) % 2) * 192.0 / threads);
                    meeting.arrive_and_wait();
                }
            }));
        for (auto &future : futures) future.get();
    }
    pascal_stop(1);
}
