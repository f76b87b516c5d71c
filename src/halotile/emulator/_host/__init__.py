"""Whole CUDA programs: host code runs as a process, whose CUDA calls the emulator answers.

`build` compiles the host code against `runtime/`, which sends each call to this process. There
`session` hands it to the function of the same name in `calls/`.
"""
