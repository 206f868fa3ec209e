"""Kinds of scaling bug from public reports. Each has a small program of our own in kernels/reported/, with
its fix. The right causes and lines are model-labelled."""

from __future__ import annotations

from typing import NamedTuple


class Kind(NamedTuple):
    program: str  # a file, or a function of in_python.py
    what: str
    cause: str
    report: str  # on github.com
    mpi: bool = False


# The rules were developed with these.
KNOWN = (
    Kind("rand.c", "rand() in a parallel loop", "library-lock", "cavazos-lab/FinanceBench/issues/6"),
    Kind("shared_ptr.cpp", "a shared_ptr copied for each call", "shared-write", "hyrise/hyrise-v1/pull/302"),
    Kind("counters.c", "threads' counters side by side", "shared-write", "TheHPXProject/hpx/issues/3612"),
    Kind("scratch.c", "memory mapped for each item", "page-faults", "gvansickle/ucg/issues/14"),
    Kind("tally.f90", "an atomic global tally", "shared-write", "openmc-dev/openmc/pull/408"),
    Kind("triples.f90", "a static triangular loop", "load-imbalance", "dftd4/dftd4/pull/319"),
    Kind("statistics.cpp", "critical in a destructor", "lock-contention", "facebookresearch/faiss/pull/4909"),
    Kind("small_regions.c", "a team for next to no work", "fine-grain", "JustVugg/colibri/pull/806"),
    Kind("merge.c", "a merge of threads' results", "serial-section", "networkit/networkit/issues/532"),
    Kind("spin_lock.cpp", "a contended spin lock", "spinning", "facebookresearch/DCPerf/pull/338"),
    Kind("set_up.c", "a replicated mesh", "repeated-work", "idaholab/moose/issues/27929", mpi=True),
    Kind("pickled_model", "a model pickled for each task", "data-transfer", "dfm/emcee/issues/199"),
    Kind("nested_blas", "BLAS threads inside a pool", "oversubscription", "joblib/joblib/issues/1846"),
    Kind("python_threads", "Python code in threads", "gil", "cloudpipe/cloudpickle/issues/374"),
    Kind("one_arena.c", "one malloc arena for all", "library-lock", "jemalloc/jemalloc/issues/2483"),
    Kind("time_zone.c", "gmtime_r for each request", "library-lock", "haproxy/haproxy/issues/3444"),
    Kind("readers.cpp", "readers of one rwlock", "library-lock", "google/re2/pull/632"),
    Kind("streams.cpp", "a stringstream for each number", "library-lock", "hjson/hjson-cpp/issues/30"),
    Kind("one_generator.c", "one random generator for all", "shared-write", "jdolan/quetoo/issues/341"),
    Kind("new_threads.cpp", "new threads for each piece", "fine-grain", "ogham/exa/pull/355"),
    Kind(
        "no_cut_off.c", "tasks without a cut-off", "fine-grain", "OpenMPToolsInterface/LLVM-openmp/issues/29"
    ),
    Kind("teams_in_a_pool.cpp", "OpenMP inside a pool", "oversubscription", "lofar-astron/DP3/issues/11"),
    Kind("inner_loop.f90", "too few iterations", "load-imbalance", "PrincetonUniversity/GPEC/pull/106"),
    Kind(
        "root_writes.c", "rank 0 writes all output", "wait-at-collective", "MFlowCode/MFC/issues/1358", True
    ),
    Kind("shared_regex.c", "one regex_t for all threads", "library-lock", "grobian/carbon-c-relay/pull/273"),
    Kind("archive.c", "compression under a lock", "lock-contention", "azist/azos/issues/413"),
    Kind("sampler_states.c", "generator states side by side", "shared-write", "godotengine/godot/pull/14867"),
    Kind("polling_scheduler.c", "a scheduler that polls", "spinning", "plasmodic/ecto/issues/192"),
    Kind("message_batches.c", "a heap trimmed after each batch", "page-faults", "floodlight/ivs/pull/143"),
    Kind("seed_index.cpp", "a serial sort of an index", "serial-section", "ksahlin/strobealign/pull/375"),
    Kind("files_by_count.cpp", "files split by count", "load-imbalance", "patchloom/patchloom/issues/2390"),
    Kind(
        "table_per_thread.cpp",
        "a table built by each thread",
        "repeated-work",
        "kimwalisch/primesieve/pull/152",
    ),
    Kind("one_at_a_time.f90", "dynamic chunks of one cell", "fine-grain", "Cytnx-dev/Cytnx/issues/517"),
    Kind("halo_chain.c", "a halo exchange in turns", "late-sender", "omlins/adios2-tutorial/issues/14", True),
    Kind("returned_arrays", "arrays returned through a pipe", "data-transfer", "joblib/joblib/issues/1094"),
    Kind("checksum_holds_gil", "C code that keeps the GIL", "gil", "astrofrog/fast-histogram/issues/30"),
    Kind("key_search.c", "a progress count for each key", "shared-write", "aczid/crypto1_bs/pull/55"),
    Kind("one_parser.c", "one thread parses for all", "serial-section", "jermp/fulgor/issues/63"),
    Kind("image_bands.c", "an image split into bands", "load-imbalance", "stanford-cs149/asst1/pull/24"),
    Kind("lru_cache.cpp", "one mutex for an LRU cache", "lock-contention", "salsa-rs/salsa/pull/1133"),
    Kind("named_locale.cpp", "a locale made for each name", "library-lock", "ifcquery/ifcplusplus/pull/287"),
    Kind(
        "dropped_future.cpp",
        "a future that waits as it is dropped",
        "serial-section",
        "measurement-kit/measurement-kit/issues/1233",
    ),
    Kind("missing_do.f90", "parallel without do", "repeated-work", "RawTherapee/RawTherapee/issues/1655"),
    Kind("delayed_send.c", "a ready edge sent late", "late-sender", "cwpearson/stencil/issues/27", True),
    Kind(
        "pool_per_generation",
        "a new pool for each generation",
        "fine-grain",
        "Happy-Algorithms-League/hal-cgp/pull/260",
    ),
    Kind("short_arrays", "arrays too short to release the GIL", "gil", "numpy/numpy/issues/5897"),
    Kind("sandbox_slots.c", "slots wiped by madvise", "page-faults", "bytecodealliance/wasmtime/issues/4637"),
    Kind("chromosomes.c", "one task for each chromosome", "load-imbalance", "grunwaldlab/krisp/issues/9"),
    Kind("median_filter.c", "a parallel sort of short windows", "fine-grain", "casacore/casacore/pull/95"),
    Kind("idle_pool.cpp", "an idle pool that polls", "spinning", "tracel-ai/cubecl/pull/1545"),
    Kind("cluster_cache.cpp", "a cache filled under a lock", "lock-contention", "openzim/libzim/issues/379"),
    Kind("nested_ensemble.f90", "nested OpenMP teams", "oversubscription", "llvm/llvm-project/issues/64991"),
    Kind(
        "blocking_handover.c",
        "a blocking send to a busy rank",
        "late-receiver",
        "modin-project/unidist/issues/243",
        True,
    ),
    Kind("scattering_table.c", "a table on each rank", "repeated-work", "mccode-dev/McCode/issues/150", True),
    Kind("pickled_layers", "many small objects pickled", "data-transfer", "refnx/refnx/pull/425"),
    Kind("csv_export", "CSV formatted in threads", "gil", "crusaderky/xarray_extras/pull/3"),
)
# These were chosen and written after the rules were frozen. The rules have since learnt from five of them.
HELD_OUT = (
    Kind("solver_in_a_region.c", "a solver called in a region", "limited-concurrency", "cp2k/dbcsr/pull/517"),
    Kind("in_flight.cpp", "a limit of one file in flight", "limited-concurrency", "apache/paimon/pull/9082"),
    Kind("one_batch", "all tasks in one batch", "limited-concurrency", "dask/dask/issues/10292"),
    Kind("backing_off.c", "workers that back off", "sleeping", "cmu-db/peloton/pull/1419"),
    Kind("lost_wake_up.c", "a lost wake-up", "sleeping", "open-telemetry/opentelemetry-cpp/issues/4400"),
    Kind(
        "polling_for_the_end.c", "sleeping until tasks are done", "sleeping", "bshoshany/thread-pool/pull/23"
    ),
    Kind("page_latch.c", "a sleep when a latch is taken", "sleeping", "caetanosauer/zero/pull/32"),
    Kind("connections.c", "set-up before each thread", "start-up", "wg/wrk/pull/366"),
    Kind(
        "handshake.cpp", "a wait for each new worker", "start-up", "JuliaParallel/ClusterManagers.jl/pull/1"
    ),
    Kind("tiny_tasks", "very short tasks in a pool", "fine-grain", "joblib/loky/issues/12"),
    Kind("heavy_genomes", "default chunks of uneven tasks", "load-imbalance", "perone/Pyevolve/pull/73"),
    Kind("one_channel.c", "one mutex for a channel", "lock-contention", "golang/go/issues/68578"),
)
