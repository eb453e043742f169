"""The numerical operations of the kernels, each in a compiled CPU form and a plain torch form."""
