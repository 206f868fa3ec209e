from setuptools import Extension, setup

FLAGS = ["-O2", "-g", "-fopenmp"]  # -g lets findings name lines
CORE = Extension("nearest._core", ["src/nearest/core.c"], extra_compile_args=FLAGS, extra_link_args=FLAGS)

setup(ext_modules=[CORE])
