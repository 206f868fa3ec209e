/* Preloaded only where a static loop is thinned: hooks/thinning.c answers in the OpenMP runtime's place. */
int pascal_team_size(void);
int pascal_team_member(void);

__attribute__((visibility("default"))) int omp_get_num_threads(void) { return pascal_team_size(); }

__attribute__((visibility("default"))) int omp_get_thread_num(void) { return pascal_team_member(); }
