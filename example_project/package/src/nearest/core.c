#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdint.h>

static int64_t nearest(const double *point, const double *centres, Py_ssize_t count, Py_ssize_t columns) {
    int64_t best = 0;
    double least = INFINITY;
    for (Py_ssize_t centre = 0; centre < count; centre++) {
        double distance = 0;
        for (Py_ssize_t column = 0; column < columns; column++) {
            double step = point[column] - centres[centre * columns + column];
            distance += step * step;
        }
        if (distance < least) least = distance, best = centre;
    }
    return best;
}

/* nearest.assign has checked the shapes. */
static PyObject *assign(PyObject *module, PyObject *arguments) {
    Py_buffer points, centres, labels;
    Py_ssize_t columns;
    int threads;
    if (!PyArg_ParseTuple(arguments, "y*y*w*ni", &points, &centres, &labels, &columns, &threads)) return NULL;
    const double *all = points.buf;
    int64_t *found = labels.buf;
    Py_ssize_t rows = labels.len / sizeof *found, count = centres.len / sizeof *all / columns;

    Py_BEGIN_ALLOW_THREADS
    #pragma omp parallel for num_threads(threads) schedule(dynamic, 256)
    for (Py_ssize_t row = 0; row < rows; row++)
        found[row] = nearest(all + row * columns, centres.buf, count, columns);
    Py_END_ALLOW_THREADS

    PyBuffer_Release(&points);
    PyBuffer_Release(&centres);
    PyBuffer_Release(&labels);
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"assign", assign, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_core", NULL, -1, methods};

PyMODINIT_FUNC PyInit__core(void) { return PyModule_Create(&module); }
