"""The checker: a back end that runs instrumented kernels on one CPU core, and reports their mistakes."""
