#include "reported.h"

#include <regex.h>

enum { NAMES = 2000, ROUNDS = 900 };
static const char *RULE = "^site[0-9]+\\.(web|db)[0-9]*\\.[a-z]+\\.(p50|p99)$";
static char names[NAMES][64];

static int count_matches(const regex_t *rule, int round) {
    int found = 0;
    for (int i = 0; i < NAMES; i++)
        found += regexec(rule, names[(i + round) % NAMES], 0, NULL, 0) == 0; // blame
    return found;
}

int main(int argc, char **argv) {
    int faulty = FAULTY;
    const char *hosts[] = {"web", "db", "cache"}, *measures[] = {"p50", "p99", "max", "mean"};
    for (int i = 0; i < NAMES; i++)
        snprintf(names[i], sizeof names[i], "site%d.%s%d.latency.%s", i % 17, hosts[i % 3], i, measures[i % 4]);
    regex_t shared;
    if (regcomp(&shared, RULE, REG_EXTENDED | REG_NOSUB)) return 1;
    long routed = 0;
#pragma omp parallel reduction(+ : routed)
    {
        regex_t own; // glibc locks a compiled pattern for the whole match
        if (!faulty) regcomp(&own, RULE, REG_EXTENDED | REG_NOSUB);
#pragma omp for schedule(dynamic)
        for (int round = 0; round < ROUNDS; round++) routed += count_matches(faulty ? &shared : &own, round);
        if (!faulty) regfree(&own);
    }
    regfree(&shared);
    printf("%ld\n", routed);
}
