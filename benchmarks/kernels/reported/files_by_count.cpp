#include "reported.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

static int closest_match(const std::string &text, const std::string &pattern) {
    std::vector<int> column(pattern.size() + 1);
    std::iota(column.begin(), column.end(), 0);
    int best = column.back();
    for (char letter : text) {
        int diagonal = 0;
        for (size_t i = 1; i < column.size(); i++) {
            int cost = std::min({diagonal + (pattern[i - 1] != letter), column[i] + 1, column[i - 1] + 1});
            diagonal = column[i];
            column[i] = cost;
        }
        best = std::min(best, column.back());
    }
    return best;
}

int main(int argc, char **argv) {
    bool faulty = FAULTY;
    std::string source, pattern;
    while (source.size() < 20000) source += "let item" + std::to_string(source.size()) + " = load(path);\n";
    while (pattern.size() < 128) pattern += "let items = lead(paths);";
    // The generated files share a directory, so they come together in the listing.
    std::vector<std::string> files;
    for (int i = 0; i < 240; i++) files.push_back(source.substr(i, i >= 190 ? 18000 : 600));
    std::vector<int> scores(files.size());
    std::atomic<size_t> cursor{0};
    size_t workers = omp_get_max_threads(), share = (files.size() + workers - 1) / workers; // blame
    auto search_slice = [&](size_t worker) {
        for (size_t i = worker * share; i < std::min(files.size(), (worker + 1) * share); i++) // blame
            scores[i] = closest_match(files[i], pattern); // blame
    };
    auto search_next = [&] {
        for (size_t i; (i = cursor++) < files.size();) scores[i] = closest_match(files[i], pattern);
    };
    std::vector<std::thread> threads;
    for (size_t worker = 0; worker < workers; worker++)
        if (faulty) threads.emplace_back(search_slice, worker); // blame
        else threads.emplace_back(search_next);
    for (auto &thread : threads) thread.join();
    printf("%d\n", std::accumulate(scores.begin(), scores.end(), 0));
}
