"""The programs. None was written or changed for this project, and none has marks."""

from __future__ import annotations

from benchmarks.field import inputs
from benchmarks.field.install import Debian, DebianSource, PyPI
from benchmarks.field.program import Call, Command, MpiCommand, Program

PROGRAMS = (
    Program(
        "fasttree",
        "OpenMP, C",
        DebianSource("fasttree", "gcc -O3 -g -fopenmp -DOPENMP -DUSE_DOUBLE -o fasttreeMP fasttree.c -lm"),
        "fasttreeMP",
        Command("fasttreeMP -quiet -nt -out /dev/null alignment.fasta"),
        inputs.alignment,
        short=80,
        long=1800,
    ),
    Program(
        "graphicsmagick",
        "OpenMP, C",
        Debian("graphicsmagick"),
        "../lib/libGraphicsMagick-*.so.*",
        Command("gm convert image.ppm -gaussian 0x2 -swirl 60 -resize 150% null:"),
        inputs.image,
        short=1200,
    ),
    Program(
        "rebound",
        "OpenMP, C",
        PyPI("rebound", "5.2.2", {"CFLAGS": "-O3 -g -fopenmp -DOPENMP", "LDFLAGS": "-fopenmp"}),
        "librebound*.so",
        Call(
            "import rebound",
            (
                "simulation = rebound.Simulation()",
                "for x, y, z in np.load('points.npy'): simulation.add(m=1e-3, x=x, y=y, z=z)",
                "simulation.integrator, simulation.dt, simulation.softening = 'leapfrog', 1e-3, 0.05",
                "simulation.steps(size)",
            ),
        ),
        inputs.fixed(inputs.space_points, 1000),
        short=150,
        long=4000,
    ),
    Program(
        "pykdtree",
        "OpenMP, C",
        PyPI("pykdtree", "1.4.3"),
        "pykdtree/kdtree*.so",
        Call(
            "from pykdtree.kdtree import KDTree",
            ("points = np.load('points.npy')", "KDTree(points).query(points, k=16)"),
        ),
        inputs.space_points,
        short=120_000,
    ),
    Program(
        "kmeans",
        "OpenMP, Cython",
        PyPI("scikit-learn", "1.9.1"),
        "sklearn/cluster/_k_means_lloyd*.so",
        Call(
            "from sklearn.cluster import KMeans",
            ("KMeans(100, init='random', n_init=1, tol=0, random_state=0).fit(np.load('points.npy'))",),
        ),
        inputs.feature_points,
        short=30_000,
        long=500_000,
    ),
    Program(
        "opentsne",
        "OpenMP, Cython",
        PyPI("opentsne", "1.0.4"),
        "openTSNE/_tsne*.so",
        Call(
            "from openTSNE import TSNE",
            (
                "steps = {'early_exaggeration_iter': size // 3, 'n_iter': size - size // 3}",
                "TSNE(**steps, neighbors='exact', n_jobs=threads, random_state=0).fit(np.load('points.npy'))",
            ),
        ),
        inputs.fixed(inputs.feature_points, 1500),
        short=120,
        long=2400,
    ),
    Program(
        "gromacs",
        "OpenMP, C++",
        Debian("gromacs"),
        "../lib/*/libgromacs.so.*",
        Command("gmx -quiet -nobackup mdrun -ntmpi 1 -ntomp __nt__ -pin off -notunepme -noconfout"),
        inputs.water_box,
        short=200,
        long=7000,
    ),
    Program(
        "lightgbm",
        "OpenMP, C++",
        PyPI("lightgbm", "4.7.0"),
        "lightgbm/lib/lib_lightgbm.so",
        Call(
            "import lightgbm",
            (
                "data = lightgbm.Dataset(np.load('features.npy'), np.load('target.npy'))",
                "options = {'num_threads': threads, 'force_col_wise': True, 'seed': 0, 'verbose': -1}",
                "lightgbm.train(options, data, num_boost_round=size)",
            ),
        ),
        inputs.fixed(inputs.samples, 50_000),
        short=150,
        long=5000,
    ),
    Program(
        "xtb",
        "OpenMP, Fortran",
        Debian("xtb"),
        "xtb",
        Command("xtb water.xyz --md --input md.inp --norestart"),
        inputs.water_cluster,
        short=6,
        long=170,
    ),
    Program(
        "camb",
        "OpenMP, Fortran",
        PyPI("camb", "2.0.5"),
        "camb/camblib.so",
        Call(
            "import camb",
            (
                "model = camb.set_params(H0=67.5, lmax=size, DoLensing=False, NonLinear='NonLinear_none')",
                "camb.get_results(model)",
            ),
        ),
        inputs.nothing,
        short=600,
    ),
    Program(
        "zstd",
        "pthreads",
        Debian("zstd"),
        "zstd",
        Command("zstd -q -f -12 -T__nt__ -B2M text.txt -o /dev/null"),
        inputs.text,
        short=12,
    ),
    Program(
        "scipy-fft",
        "pthreads",
        PyPI("scipy", "1.17.1"),
        "scipy/fft/_pocketfft/pypocketfft*.so",
        Call(
            "from scipy.fft import fftn",
            (
                "cube = np.load('cube.npy').astype(complex)",
                "for _ in range(size): cube = fftn(cube, norm='ortho', overwrite_x=True, workers=threads)",
            ),
        ),
        inputs.fixed(inputs.cube, 128),
        short=20,
        long=600,
    ),
    Program(
        "lammps",
        "MPI",
        Debian("lammps"),
        "../lib/*/liblammps.so.*",
        MpiCommand("lmp -log none -screen none -in melt.in", "lmp -log none -screen none -in /dev/null"),
        inputs.melt,
        short=250,
        long=6000,
    ),
    Program(
        "kaminpar",
        "oneTBB",
        PyPI("kaminpar", "3.7.3"),
        "kaminpar/kaminpar_python*.so",
        Call(
            "import kaminpar",
            (
                "graph = kaminpar.load_graph('mesh.metis', kaminpar.GraphFileFormat.METIS)",
                "kaminpar.KaMinPar(threads, kaminpar.default_context()).compute_partition(graph, 64)",
            ),
        ),
        inputs.mesh,
        short=60,
    ),
    Program(
        "polars",
        "rayon",
        PyPI("polars", "2.2.0"),
        "_polars_runtime_*/*.so",
        Call(
            "import polars as pl",
            (
                "sales = pl.DataFrame({'who': np.load('customers.npy'), 'paid': np.load('amounts.npy')})",
                "usual = sales.group_by('who').agg(usual=pl.col('paid').median())",
                "sales.join(usual, on='who').sort(pl.col('paid') / pl.col('usual'))",
            ),
        ),
        inputs.sales,
        short=3_000_000,
    ),
    Program(
        "flake8",
        "process pool",
        PyPI("flake8", "7.5.0"),
        "",
        Command("flake8 --isolated --exit-zero --jobs __nt__ sources"),
        inputs.python_sources,
        short=45,
    ),
)
CATALOGUE = {program.name: program for program in PROGRAMS}
